#include "server/channel_axis.h"

#include <algorithm>

#include "graph/layout.h"

namespace convserve {
namespace {

// The last node that does more than keep or reorder the axes of its input.
struct Origin {
  ValueId value;
  // For each of the output's axes, which of that node's it is.
  AxisOrder axes;

  // Where that node's axis ends up, if that is at either end.
  std::optional<ChannelAxis> place_of(size_t axis) const {
    if (axes[1] == axis) return ChannelAxis::First;
    return axes.back() == axis ? std::optional(ChannelAxis::Last) : std::nullopt;
  }
};

Origin trace_back(const Graph& graph, ValueId value, size_t rank) {
  Origin origin{value, row_major_order(rank)};
  while (true) {
    const Node& node = graph.nodes[origin.value];
    if (const auto* transpose = std::get_if<Transpose>(&node.op)) {
      if (transpose->permutation.size() != rank) return origin;
      for (size_t& axis : origin.axes) axis = normalize_axis(transpose->permutation[axis], rank);
    } else if (!is_any_of<Unary, Binary, Cast, Softmax, Resize, Pad, Slice, SplitPart, Concat>(
                   node.op)) {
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
  if (fits(None)) return None;
  if (fits(First) != fits(Last)) return fits(First) ? First : Last;
  if (shape.size() != input.sizes.size() + 2) return First;
  return origin.place_of(input.channels == Last ? shape.size() - 1 : 1).value_or(input.channels);
}

}  // namespace convserve
