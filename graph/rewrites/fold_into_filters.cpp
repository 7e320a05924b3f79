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

// A layer's constant weights, as floats or as the bytes under a Dequantize.
const Tensor* stored_weights(const Graph& graph, ValueId id) {
  return graph.op<Dequantize>(id) != nullptr ? graph.constant(graph.nodes[id].inputs[0])
                                             : float_constant(graph, id);
}

// Into a copy, since other nodes may share the original.
ValueId scale_weights(Graph& graph, ValueId id, const FilterLayout& layout,
                      std::span<const float> scales) {
  const std::span<const float> from = graph.constant(id)->elements<float>();
  Tensor scaled(graph.nodes[id].type);
  const std::span<float> to = scaled.elements<float>();
  for (int64_t run = 0; run < std::ssize(from) / layout.taps; ++run) {
    const float factor = scales[layout.filter_of(run)];
    for (int64_t i = run * layout.taps; i < (run + 1) * layout.taps; ++i) to[i] = from[i] * factor;
  }
  return graph.add_constant(scaled);
}

// The bytes stay as they are. Returns kAbsent unless each filter can have a scale of its own.
ValueId scale_dequantize(Graph& graph, ValueId id, int64_t axis, std::span<const float> scales) {
  const Node node = graph.nodes[id];
  const Shape& shape = graph.constant(node.inputs[0])->shape();
  Quantization old = std::get<Dequantize>(node.op).quantization;
  old.fit(shape);
  if (shape[axis] != std::ssize(scales) || (!old.is_per_tensor() && old.axis != axis)) {
    return kAbsent;
  }
  Quantization scaled{.axis = axis, .low = old.low, .high = old.high};
  for (int64_t i = 0; i < shape[axis]; ++i) {
    scaled.scales.push_back(old.scale(i) * scales[i]);
    scaled.zero_points.push_back(old.zero_point(i));
  }
  return graph.add(Dequantize{std::move(scaled)}, node.inputs, node.name);
}

// Leaves a pair that does not match as it is, for resolve() to report.
void fold_into_producer(Graph& graph, ValueId id) {
  Node conv = graph.nodes[graph.nodes[id].inputs[0]];
  const Tensor* scale = float_constant(graph, graph.nodes[id].input(1));
  const Tensor* shift = float_constant(graph, graph.nodes[id].input(2));
  const Tensor* weights = stored_weights(graph, conv.input(1));
  const Tensor* bias = float_constant(graph, conv.input(2));
  if (scale == nullptr || shift == nullptr || weights == nullptr) return;
  const std::optional<FilterLayout> layout = filter_layout(conv.op, weights->shape());
  if (!layout) return;
  const Shape per_filter = {layout->filters};
  if (scale->shape() != per_filter || shift->shape() != per_filter) return;
  if (conv.input(2) != kAbsent && (bias == nullptr || bias->shape() != per_filter)) return;

  Tensor new_bias(scale->type());
  const std::span<const float> scales = scale->elements<float>();
  for (size_t i = 0; i < scales.size(); ++i) {
    const float old = bias != nullptr ? bias->elements<float>()[i] : 0;
    new_bias.elements<float>()[i] = (old * scales[i]) + shift->elements<float>()[i];
  }
  const ValueId new_weights =
      weights->dtype() == DType::Float32
          ? scale_weights(graph, conv.inputs[1], *layout, scales)
          : scale_dequantize(graph, conv.inputs[1], is_any_of<Conv>(conv.op) ? 0 : 1, scales);
  if (new_weights == kAbsent) return;
  conv.inputs = {conv.inputs[0], new_weights, graph.add_constant(new_bias)};
  graph.nodes[id] = std::move(conv);
}

// For an Add of a constant with one value, or one for each channel.
void fold_into_bias(Graph& graph, ValueId id, size_t side) {
  Node conv = graph.nodes[graph.nodes[id].inputs[side]];
  const Tensor* added = float_constant(graph, graph.nodes[id].inputs[1 - side]);
  const Tensor* weights = stored_weights(graph, conv.input(1));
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
