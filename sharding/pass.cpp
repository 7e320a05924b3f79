#include "sharding/pass.h"

namespace convserve {
namespace {

// How far the output's box is from where the input's box would put it, on each spatial axis.
Index offsets(const Box& coarse, const Box& fine, const Shape& strides) {
  Index phase(strides.size());
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    phase[axis] = (coarse[axis + 2].begin * strides[axis]) - fine[axis + 2].begin;
  }
  return phase;
}

// Between the borders a Pad is a plain copy, and inside a constant or an edge border a plain fill,
// wherever it is. Inside any other border, no two regions need be alike.
std::optional<Index> pad_phase(const Pad& op, const Box& output, const Box& input) {
  Index phase(output.size());
  for (size_t axis = 0; axis < output.size(); ++axis) {
    const Interval unpadded{output[axis].begin - op.before[axis],
                            output[axis].end - op.before[axis]};
    const bool is_in_border = overlap(unpadded, input[axis]).size() == 0;
    if (is_in_border && op.mode != Pad::Mode::Constant && op.mode != Pad::Mode::Edge)
      return std::nullopt;
    phase[axis] = is_in_border ? -2 : (unpadded == input[axis] ? -1 : output[axis].begin);
  }
  return phase;
}

}  // namespace

std::vector<size_t> Pass::last_readers() const {
  std::vector<size_t> last(nodes.size());
  for (size_t n = 0; n < nodes.size(); ++n) {
    last[n] = n;
    for (const Read& read : nodes[n].reads) {
      if (read.node) last[*read.node] = n;
    }
  }
  return last;
}

Box box_read(const Graph& graph, const PassNode& node, size_t read, const Box& output) {
  return node.role == PassNode::Role::Compute ? box_read(graph, node.value, read, output) : output;
}

RowFootprints::RowFootprints(const Graph& graph, const Pass& pass) : graph_(graph), pass_(pass) {
  for (const PassNode& node : pass.nodes) boxes_.push_back(whole_box(node.type.shape));
}

const Box& RowFootprints::box(size_t node, Interval rows) {
  if (const std::optional<size_t> axis = pass_.nodes[node].axes.row) boxes_[node][*axis] = rows;
  return boxes_[node];
}

Interval RowFootprints::rows_read(size_t node, size_t read, Interval rows) {
  const PassNode& reader = pass_.nodes[node];
  const std::optional<size_t> source = reader.reads[read].node;
  if (!source || rows.size() <= 0) return {};
  if (reader.role != PassNode::Role::Compute) return rows;
  return pass_.nodes[*source].axes.rows_of(box_read(graph_, reader.value, read, box(node, rows)));
}

Op partial_op(const Op& barrier) {
  const auto* reduce = std::get_if<Reduce>(&barrier);
  if (reduce == nullptr) return Moments{};
  Reduce partial = *reduce;
  partial.keep_dims = true;
  if (partial.kind == Reduce::Kind::Mean) partial.kind = Reduce::Kind::Sum;
  return partial;
}

TensorType partial_type(const Op& barrier, Shape box_extents) {
  const auto* reduce = std::get_if<Reduce>(&barrier);
  for (size_t axis = 0; axis < box_extents.size(); ++axis) {
    if (reduce != nullptr ? reduce->reduced[axis] : axis >= 2) box_extents[axis] = 1;
  }
  if (reduce == nullptr) box_extents[0] *= 2;
  return {DType::Float64, std::move(box_extents)};
}

std::optional<Index> kernel_phase(const Op& op, const Box& output, const Box& first_input) {
  // Each column may have a scale of its own.
  if (is_any_of<MatMul>(op) && op.encodings) return Index{output.back().begin};
  if (is_any_of<Identity, Unary, Binary, Where, Cast, ScaleShift, Quantize, Dequantize, Lookup,
                MatMul, Reduce, Moments, LayerNorm, Softmax, SpaceToDepth, Gather, GatherElements,
                GridSample>(op)) {
    return Index{};
  }
  using Phase = std::optional<Index>;
  const Box& input = first_input;
  return std::visit(
      Overloaded{
          [&](const Conv& conv) -> Phase { return offsets(output, input, conv.window.strides); },
          [&](const Pool& pool) -> Phase { return offsets(output, input, pool.window.strides); },
          [&](const ConvTranspose& conv) -> Phase {
            return offsets(input, output, conv.window.strides);
          },
          [&](const DepthToSpace& shuffle) -> Phase {
            return offsets(input, output, {shuffle.block, shuffle.block});
          },
          [&](const Pad& pad) -> Phase { return pad_phase(pad, output, input); },
          [](const auto& /*other*/) -> Phase { return std::nullopt; }},
      op);
}

}  // namespace convserve
