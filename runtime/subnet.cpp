#include "runtime/subnet.h"

#include <algorithm>
#include <bit>
#include <set>

#include "backends/reference/reference.h"
#include "base/error.h"
#include "graph/signature.h"

namespace convserve {
namespace {

constexpr int64_t kLargestBatch = 256;
// One for each power of two.
constexpr size_t kBatchSizes = std::bit_width<uint64_t>(kLargestBatch);

TensorType with_samples(TensorType type, int64_t samples) {
  type.shape[0] = samples;
  return type;
}

Graph specialized(const Graph& graph, const std::vector<Tensor>& inputs,
                  std::optional<int64_t> samples = {}) {
  std::vector<BoundInput> bound;
  bound.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    bound.push_back({samples ? with_samples(input.type(), *samples) : input.type()});
  }
  return specialize(graph, bound, reference::evaluate);
}

const TensorType& output_type(const Graph& graph, size_t i) {
  return graph.nodes[graph.outputs[i].value].type;
}

// Each run reads all the weights, so the last is padded if that wastes a quarter at most. A batch
// of one is never made of more, since a Squeeze could take it for something else.
std::vector<int64_t> powers_of_two_for(int64_t samples) {
  if (samples == 1) return {1};
  std::vector<int64_t> sizes;
  for (; samples > 0; samples -= sizes.back()) {
    const auto above = static_cast<int64_t>(std::bit_ceil<uint64_t>(samples));
    const int64_t size = samples >= above / 4 * 3 ? above : above / 2;
    sizes.push_back(std::clamp<int64_t>(size, 2, kLargestBatch));
  }
  return sizes;
}

int64_t sample_bytes(const Tensor& all) { return with_samples(all.type(), 1).bytes(); }

Tensor samples_of(const Tensor& all, int64_t first, int64_t count) {
  return {with_samples(all.type(), count), std::make_shared<Tensor>(all),
          all.data() + (first * sample_bytes(all))};
}

// The last sample is repeated, since zeros could be bad indices or divisors.
Tensor padded_samples_of(const Tensor& all, int64_t first, int64_t count,
                         const Subnet::Allocate& allocate) {
  if (first + count <= all.shape()[0]) return samples_of(all, first, count);
  Tensor batch = allocate(with_samples(all.type(), count));
  const int64_t bytes = sample_bytes(all);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t source = std::min(first + i, all.shape()[0] - 1);
    std::copy_n(all.data() + (source * bytes), bytes, batch.data() + (i * bytes));
  }
  return batch;
}

}  // namespace

Subnet::Subnet(const Graph& graph, size_t plan_cache_size)
    : in_batches_(graph, std::max(plan_cache_size, kBatchSizes), /*batches=*/true),
      at_once_(graph, plan_cache_size) {}

std::vector<int64_t> Subnet::batch_sizes(const std::vector<Tensor>& inputs,
                                         const Graph& whole) const {
  const auto samples_in = [](const Tensor& x) { return x.shape().empty() ? 0 : x.shape()[0]; };
  const int64_t samples = samples_in(inputs.front());
  if (samples == 0 || !std::ranges::all_of(inputs, [&](const Tensor& input) {
        return samples_in(input) == samples;
      })) {
    return {};
  }
  std::vector<int64_t> sizes = powers_of_two_for(samples);
  std::set<int64_t> checked(sizes.begin(), sizes.end());
  checked.insert(std::min(samples, kLargestCheckedBatch));
  try {
    for (const int64_t size : checked) {
      const Graph part = specialized(graph(), inputs, size);
      if (!keeps_samples_apart(part, size)) return {};
      for (size_t i = 0; i < whole.outputs.size(); ++i) {
        if (with_samples(output_type(part, i), samples) != output_type(whole, i)) return {};
      }
    }
  } catch (const Error&) {
    // The graph fixes the size of that axis.
    return {};
  }
  return sizes;
}

Subnet::Work Subnet::divide(const std::vector<Tensor>& inputs, const Allocate& allocate) {
  const Graph whole = specialized(graph(), inputs);
  const std::vector<int64_t> sizes = batch_sizes(inputs, whole);
  const int64_t padded = std::ranges::fold_left(sizes, 0, std::plus{});
  Work work;
  for (size_t i = 0; i < whole.outputs.size(); ++i) {
    const TensorType& type = output_type(whole, i);
    work.results.push_back(allocate(sizes.empty() ? type : with_samples(type, padded)));
  }
  if (sizes.empty()) {
    if (std::ranges::any_of(work.results, [](const Tensor& result) { return result.size() > 0; })) {
      work.pieces.push_back({&at_once_, inputs, work.results});
    }
    return work;
  }
  int64_t first = 0;
  for (const int64_t size : sizes) {
    Piece& piece = work.pieces.emplace_back(&in_batches_);
    for (const Tensor& x : inputs)
      piece.inputs.push_back(padded_samples_of(x, first, size, allocate));
    for (const Tensor& y : work.results) piece.outputs.push_back(samples_of(y, first, size));
    first += size;
  }
  for (Tensor& result : work.results) result = samples_of(result, 0, inputs.front().shape()[0]);
  return work;
}

}  // namespace convserve
