#include "graph/geometry/channel_axis.h"

#include <algorithm>

#include "graph/layout.h"

namespace convserve {
namespace {

// The last node that does more than keep, reorder or remove the axes of its input.
struct Origin {
  ValueId value;
  size_t rank;
  // For each of the output's axes, which of that node's it is.
  AxisOrder axes;

  // Where that node's axis ends up, unless that is in the middle.
  std::optional<ChannelAxis> place_of(size_t axis) const {
    if (!std::ranges::contains(axes, axis)) return ChannelAxis::None;
    if (axes[1] == axis) return ChannelAxis::First;
    return axes.back() == axis ? std::optional(ChannelAxis::Last) : std::nullopt;
  }

  void step_before_removing(const Index& removed) {
    rank += removed.size();
    const std::vector<bool> is_removed = axis_mask(removed, rank);
    AxisOrder kept = row_major_order(rank);
    std::erase_if(kept, [&](size_t axis) { return is_removed[axis]; });
    for (size_t& axis : axes) axis = kept[axis];
  }
};

// None if the node does anything else to its first input's axes, or they are not yet known.
std::optional<Index> axes_removed_by(const Graph& graph, const Node& node) {
  const auto* reduce = std::get_if<Reduce>(&node.op);
  if ((reduce != nullptr && reduce->keep_dims) ||
      is_any_of<Unary, Binary, Cast, Quantize, Dequantize, Softmax, Resize, Pad, Slice, SplitPart,
                Concat>(node.op)) {
    return Index{};
  }
  const Tensor* operand = graph.constant(node.input(1));
  if (operand == nullptr || operand->size() == 0) return std::nullopt;
  if (reduce != nullptr || is_any_of<Squeeze>(node.op)) return operand->integers();
  const auto* gather = std::get_if<Gather>(&node.op);
  if (gather == nullptr || operand->shape().size() > 1) return std::nullopt;
  return operand->shape().empty() ? Index{gather->axis} : Index{};
}

Origin trace_back(const Graph& graph, ValueId value, size_t rank) {
  Origin origin{value, rank, row_major_order(rank)};
  while (true) {
    const Node& node = graph.nodes[origin.value];
    if (const auto* transpose = std::get_if<Transpose>(&node.op)) {
      const Index& permutation = transpose->permutation;
      if (permutation.size() != origin.rank) return origin;
      for (size_t& axis : origin.axes) axis = normalize_axis(permutation[axis], origin.rank);
    } else if (const std::optional<Index> removed = axes_removed_by(graph, node)) {
      origin.step_before_removing(*removed);
    } else {
      return origin;
    }
    const auto variable = std::ranges::find_if(
        node.inputs, [&](ValueId id) { return id != kAbsent && graph.constant(id) == nullptr; });
    if (variable == node.inputs.end()) return origin;
    origin.value = *variable;
  }
}

}  // namespace

// The evidence is taken from the strongest down: a layer whose channels ONNX defines, sizes that
// are the input's, and the input's own layout.
ChannelAxis find_channel_axis(const Graph& graph, ValueId value, const Shape& shape,
                              const InputLayout& input) {
  using enum ChannelAxis;
  const Origin origin = trace_back(graph, value, shape.size());
  const Op& op = graph.nodes[origin.value].op;
  const std::optional<ChannelAxis> of_layer = origin.place_of(1);
  if (of_layer &&
      is_any_of<Conv, ConvTranspose, Pool, InstanceNorm, ScaleShift, DepthToSpace>(op)) {
    return *of_layer;
  }
  const auto fits = [&](ChannelAxis place) { return spatial_sizes(shape, place) == input.sizes; };
  if (fits(First) != fits(Last)) return fits(First) ? First : Last;
  if (origin.rank != input.sizes.size() + 2) return fits(None) ? None : First;
  return origin.place_of(input.channels == Last ? origin.rank - 1 : 1).value_or(input.channels);
}

}  // namespace convserve
