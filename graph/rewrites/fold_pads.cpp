#include <algorithm>

#include "graph/rewrites/rewrites.h"

namespace convserve {
namespace {

void fold_into(Graph& graph, Node& node, Window& window) {
  const Pad* pad = graph.op<Pad>(node.inputs[0]);
  if (pad == nullptr || pad->mode != Pad::Mode::Constant) return;
  const Quantization* bytes = node.op.encodings ? node.op.encodings->input(0) : nullptr;
  const auto is_zero = [&](int32_t zero) { return pad->value.reals()[0] == zero; };
  if (bytes != nullptr ? !std::ranges::all_of(bytes->zero_points, is_zero) : !is_zero(0)) return;
  const Node& padded = graph.nodes[node.inputs[0]];
  const Shape& shape = graph.nodes[padded.inputs[0]].type.shape;
  if (element_count(shape) == 0) return;
  Window wider = window;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t before = pad->before[axis];
    const int64_t after = padded.type.shape[axis] - shape[axis] - before;
    // A wider border would give outputs that read nothing, which the tuned kernels leave alone.
    const int64_t most = axis < 2 ? 0 : window.extent(axis - 2) - 1;
    if (before < 0 || after < 0 || before > most || after > most) return;
    if (axis < 2) continue;
    wider.pads_before[axis - 2] += before;
    wider.pads_after[axis - 2] += after;
  }
  window = wider;
  node.inputs[0] = padded.inputs[0];
}

}  // namespace

void fold_pads(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (auto* conv = std::get_if<Conv>(&node.op)) fold_into(graph, node, conv->window);
  }
  graph.tidy();
}

}  // namespace convserve
