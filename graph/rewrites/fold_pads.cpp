#include <algorithm>

#include "graph/rewrites/rewrites.h"

namespace convserve {
namespace {

// What a node adds before and then after each of `rank` axes, if it is a Pad that adds only zeros.
std::optional<Index> zero_pads(const Graph& graph, ValueId id, size_t rank) {
  const Pad* pad = graph.op<Pad>(id);
  if (pad == nullptr || pad->mode != Pad::Mode::Constant) return std::nullopt;
  const Node& node = graph.nodes[id];
  const Tensor* pads = graph.constant(node.input(1));
  const Tensor* value = graph.constant(node.input(2));
  const bool is_zero = node.input(2) == kAbsent ||
                       (value != nullptr && value->size() == 1 && value->reals()[0] == 0);
  if (pads == nullptr || !is_zero || node.input(3) != kAbsent || is_floating(pads->dtype()) ||
      std::cmp_not_equal(pads->size(), 2 * rank)) {
    return std::nullopt;
  }
  return pads->integers();
}

void fold_into(Graph& graph, ValueId id) {
  constexpr int64_t kLargestPad = 1 << 16;
  Node& node = graph.nodes[id];
  Window& window = std::get<Conv>(node.op).window;
  const Tensor* weights = graph.constant(node.input(1));
  const bool has_own_pads = window.auto_pad == AutoPad::Explicit;
  if (weights == nullptr || (!has_own_pads && window.auto_pad != AutoPad::Valid)) return;
  const size_t rank = weights->shape().size();
  const std::optional<Index> pads = zero_pads(graph, node.inputs[0], rank);
  const auto is_odd = [](int64_t pad) { return pad < 0 || pad > kLargestPad; };
  if (!pads || rank < 3 || std::ranges::any_of(*pads, is_odd)) return;
  for (const size_t i : {size_t{0}, size_t{1}, rank, rank + 1}) {
    if ((*pads)[i] != 0) return;
  }

  Shape before = window.pads_before.empty() ? Shape(rank - 2) : window.pads_before;
  Shape after = window.pads_after.empty() ? Shape(rank - 2) : window.pads_after;
  if (before.size() != rank - 2 || after.size() != rank - 2) return;
  for (size_t axis = 2; axis < rank; ++axis) {
    before[axis - 2] += (*pads)[axis];
    after[axis - 2] += (*pads)[rank + axis];
  }
  window.pads_before = before;
  window.pads_after = after;
  window.auto_pad = AutoPad::Explicit;
  node.inputs[0] = graph.nodes[node.inputs[0]].inputs[0];
}

}  // namespace

void fold_pads(Graph& graph) {
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    if (graph.op<Conv>(id) != nullptr) fold_into(graph, id);
  }
  graph.tidy();
}

}  // namespace convserve
