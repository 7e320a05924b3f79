#include "runtime/plan_cache.h"

#include <algorithm>

#include "graph/error.h"
#include "graph/text.h"

namespace convserve {
namespace {

constexpr int64_t kLargestKeyTensor = 4096;

bool same_binding(const BoundInput& a, const BoundInput& b) {
  return a.type == b.type && a.value.transform(&Tensor::bytes) == b.value.transform(&Tensor::bytes);
}

}  // namespace

PlanCache::PlanCache(Graph graph, Device& device, size_t capacity)
    : graph_(std::move(graph)),
      device_(device),
      capacity_(capacity),
      decides_shape_(shape_deciding_inputs(graph_)) {}

bool PlanCache::depends_on_values() const { return std::ranges::contains(decides_shape_, true); }

PlanCache::Lookup PlanCache::get(const std::vector<Tensor>& inputs) {
  std::vector<BoundInput> key;
  for (size_t i = 0; i < inputs.size(); ++i) {
    key.push_back({.type = inputs[i].type()});
    if (!decides_shape_[i]) continue;
    if (inputs[i].size() > kLargestKeyTensor) {
      fail(Code::ResourceExhausted,
           "the values of input {} decide a shape, so it may have at most {} elements, not {}",
           in_quotes(graph_.inputs[i].name), kLargestKeyTensor, inputs[i].size());
    }
    // A copy, or the plan would keep the whole request alive.
    key.back().value = Tensor::from_bytes(inputs[i].type(), std::string(inputs[i].bytes()));
  }
  return find_or_plan(std::move(key));
}

PlanCache::Lookup PlanCache::get(const std::vector<TensorType>& inputs) {
  std::vector<BoundInput> key;
  key.reserve(inputs.size());
  for (const TensorType& type : inputs) key.push_back({.type = type});
  return find_or_plan(std::move(key));
}

PlanCache::Lookup PlanCache::find_or_plan(std::vector<BoundInput> key) {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return std::ranges::equal(entry.key, key, same_binding);
  });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return {.plan = found->plan, .was_cached = true};
  }
  // Planned before anything is dropped, so that it can share the old plans' packed weights.
  Lookup lookup{.plan = std::make_shared<const Plan>(make_plan(graph_, key, device_))};
  entries_.push_front({std::move(key), lookup.plan});
  for (; entries_.size() > capacity_; ++lookup.evictions) entries_.pop_back();
  return lookup;
}

}  // namespace convserve
