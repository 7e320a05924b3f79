#include "graph/rewrites/merge_branches.h"
#include "graph/rewrites/rewrites.h"

namespace convserve {
namespace {

// Which filter each run of kernel taps belongs to.
struct FilterLayout {
  int64_t filters = 0;
  int64_t taps = 0;
  std::function<int64_t(int64_t run)> filter_of;
};

std::optional<FilterLayout> filter_layout(const Op& op, const Shape& weights) {
  if (weights.size() < 3 || element_count(weights) == 0) return std::nullopt;
  const int64_t taps = element_count({weights.begin() + 2, weights.end()});
  const int64_t inner = weights[1];
  if (is_any_of<Conv>(op)) {
    return FilterLayout{weights[0], taps, [=](int64_t run) { return run / inner; }};
  }
  const auto* transposed = std::get_if<ConvTranspose>(&op);
  if (transposed == nullptr || weights[0] % transposed->group != 0) return std::nullopt;
  const int64_t runs_per_group = weights[0] / transposed->group * inner;
  return FilterLayout{inner * transposed->group, taps,
                      [=](int64_t run) { return (run / runs_per_group * inner) + (run % inner); }};
}

// Leaves a pair that does not match as it is, for resolve() to report.
void fold_into_producer(Graph& graph, ValueId id) {
  Node conv = graph.nodes[graph.nodes[id].inputs[0]];
  const Tensor* scale = float_constant(graph, graph.nodes[id].input(1));
  const Tensor* shift = float_constant(graph, graph.nodes[id].input(2));
  const Tensor* weights = float_constant(graph, conv.input(1));
  const Tensor* bias = float_constant(graph, conv.input(2));
  if (scale == nullptr || shift == nullptr || weights == nullptr) return;
  const std::optional<FilterLayout> layout = filter_layout(conv.op, weights->shape());
  if (!layout) return;
  const Shape per_filter = {layout->filters};
  if (scale->shape() != per_filter || shift->shape() != per_filter) return;
  if (conv.input(2) != kAbsent && (bias == nullptr || bias->shape() != per_filter)) return;

  // Into copies, since other nodes may share the originals.
  Tensor new_weights(weights->type());
  Tensor new_bias(scale->type());
  const std::span<const float> scales = scale->elements<float>();
  const std::span<const float> from = weights->elements<float>();
  const std::span<float> to = new_weights.elements<float>();
  for (int64_t run = 0; run < std::ssize(from) / layout->taps; ++run) {
    const float factor = scales[layout->filter_of(run)];
    for (int64_t i = run * layout->taps; i < (run + 1) * layout->taps; ++i) {
      to[i] = from[i] * factor;
    }
  }
  for (size_t i = 0; i < scales.size(); ++i) {
    const float old = bias != nullptr ? bias->elements<float>()[i] : 0;
    new_bias.elements<float>()[i] = (old * scales[i]) + shift->elements<float>()[i];
  }
  conv.inputs = {conv.inputs[0], graph.add_constant(new_weights), graph.add_constant(new_bias)};
  graph.nodes[id] = std::move(conv);
}

// For an Add of a constant with one value, or one for each channel.
void fold_into_bias(Graph& graph, ValueId id, size_t side) {
  Node conv = graph.nodes[graph.nodes[id].inputs[side]];
  const Tensor* added = float_constant(graph, graph.nodes[id].inputs[1 - side]);
  const Tensor* weights = float_constant(graph, conv.input(1));
  const Tensor* bias = float_constant(graph, conv.input(2));
  if (added == nullptr || weights == nullptr || !is_any_of<Conv>(conv.op)) return;
  const Shape& filters = weights->shape();
  const Shape& shape = added->shape();
  if (filters.size() < 3 || shape.size() > filters.size()) return;
  const bool is_for_channels = shape.size() + 1 >= filters.size() && added->size() == filters[0] &&
                               shape[shape.size() + 1 - filters.size()] == filters[0];
  if (added->size() != 1 && !is_for_channels) return;
  if (conv.input(2) != kAbsent && (bias == nullptr || bias->shape() != Shape{filters[0]})) return;

  Tensor new_bias({DType::Float32, {filters[0]}});
  for (int64_t i = 0; i < filters[0]; ++i) {
    new_bias.elements<float>()[i] = (bias != nullptr ? bias->elements<float>()[i] : 0) +
                                    added->elements<float>()[i % added->size()];
  }
  conv.inputs = {conv.inputs[0], conv.inputs[1], graph.add_constant(new_bias)};
  graph.nodes[id] = std::move(conv);
}

}  // namespace

void fold_into_filters(Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  for (ValueId id = 0; id < uses.size(); ++id) {
    const auto is_only_use = [&](size_t input) { return uses[graph.nodes[id].inputs[input]] == 1; };
    const auto is_sum = [&] {
      const auto* binary = graph.op<Binary>(id);
      return binary != nullptr && binary->kind == Binary::Kind::Add;
    };
    if (graph.op<ScaleShift>(id) != nullptr && is_only_use(0)) fold_into_producer(graph, id);
    for (size_t side = 0; side < 2; ++side) {
      if (is_sum() && is_only_use(side)) fold_into_bias(graph, id, side);
    }
    if (is_sum()) merge_branches(graph, id, uses);
  }
  graph.tidy();
}

}  // namespace convserve
