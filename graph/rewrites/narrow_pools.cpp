#include <algorithm>

#include "graph/rewrites/rewrites.h"

namespace convserve {
namespace {

bool covers_everything(const Window& window, const Shape& input) {
  const auto is_zero = [](int64_t pad) { return pad == 0; };
  return std::ranges::equal(window.kernel, std::span(input).subspan(2)) &&
         std::ranges::all_of(window.pads_before, is_zero) &&
         std::ranges::all_of(window.pads_after, is_zero);
}

void leave_alone(Window& window, size_t axis) {
  window.kernel[axis] = window.strides[axis] = window.dilations[axis] = 1;
  window.pads_before[axis] = window.pads_after[axis] = 0;
}

// Both kinds are separable, an average's divisor included.
void pool_rows_last(Graph& graph, ValueId id) {
  Node across = graph.nodes[id];
  leave_alone(std::get<Pool>(across.op).window, 0);
  across.type.shape[2] = graph.nodes[across.inputs[0]].type.shape[2];
  graph.nodes.push_back(std::move(across));
  graph.nodes[id].inputs = {graph.nodes.size() - 1};
  Window& down = std::get<Pool>(graph.nodes[id].op).window;
  for (size_t axis = 1; axis < down.rank(); ++axis) leave_alone(down, axis);
}

}  // namespace

void narrow_pools(Graph& graph) {
  for (ValueId id = graph.nodes.size(); id-- > 0;) {
    const auto* pool = graph.op<Pool>(id);
    if (pool == nullptr || pool->window.kernel[0] < kTallWindow) continue;
    const Shape& input = graph.nodes[graph.nodes[id].inputs[0]].type.shape;
    if (covers_everything(pool->window, input)) {
      Reduce global{.kind = pool->kind == Pool::Kind::Max ? Reduce::Kind::Max : Reduce::Kind::Mean,
                    .default_axes = Reduce::DefaultAxes::Spatial,
                    .reduced = std::vector<bool>(input.size(), true)};
      global.reduced[0] = global.reduced[1] = false;
      graph.nodes[id].op = global;
    } else if (pool->window.rank() > 1 && pool->window.strides.back() > 1) {
      pool_rows_last(graph, id);
    }
  }
  graph.tidy();
}

}  // namespace convserve
