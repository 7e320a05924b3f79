#include "graph/rewrites/baked_sizes.h"

#include <algorithm>

namespace convserve {
namespace {

// A border is thin. A quarter of the image or more was a share of its size.
std::string_view baked_crop(const SizeTrials& trials, ValueId x, ValueId id) {
  for (size_t axis = 0; axis < trials.shape(id).size(); ++axis) {
    if (!trials.follows_image(x, axis)) continue;
    if (!trials.follows_image(id, axis)) return "it gives a fixed size";
    const auto lost = [&](size_t trial) {
      return trials.shape(x, trial)[axis] - trials.shape(id, trial)[axis];
    };
    if (lost(0) == lost(1) && lost(0) == lost(2) && 4 * lost(0) >= trials.shape(x)[axis]) {
      return "it cuts at a fixed place inside the image";
    }
  }
  return "";
}

std::string_view baked_index(const Graph& graph, const SizeTrials& trials, const Node& node,
                             int64_t axis) {
  const ValueId x = node.inputs[0];
  const Tensor* indices = graph.constant(node.inputs[1]);
  if (indices == nullptr || !trials.follows_image(x, normalize_axis(axis, trials.shape(x).size())))
    return "";
  const auto is_at_an_end = [](int64_t index) { return index == 0 || index == -1; };
  return std::ranges::all_of(indices->integers(), is_at_an_end)
             ? ""
             : "it reads fixed places in the image";
}

// Adaptive pooling is exported as an unpadded window that cuts the image into a few cells. It shows
// by being one cell, a wide average, or part of a pyramid beside other poolings of the same tensor.
// Any other window is a local layer, however large.
std::string_view baked_window(const Graph& graph, const SizeTrials& trials, ValueId id,
                              const Pool& pool) {
  const ValueId x = graph.nodes[id].inputs[0];
  constexpr int64_t kMostCells = 8;
  const auto pools_too = [&](const Node& other) {
    const auto* second = std::get_if<Pool>(&other.op);
    if (&other == &graph.nodes[id] || other.input(0) != x) return false;
    if (second != nullptr) return second->kind == pool.kind;
    return is_any_of<Reduce>(other.op) && pool.kind != Pool::Kind::Max;
  };
  for (size_t i = 0; i < pool.window.rank(); ++i) {
    const int64_t cells = trials.shape(id)[i + 2];
    const bool is_padded = i < pool.window.pads_before.size() && pool.window.pads_before[i] > 0;
    const bool slides_finely = pool.window.strides[i] == 1 && 2 * cells > trials.shape(x)[i + 2];
    if (!trials.follows_image(x, i + 2) || cells > kMostCells || is_padded || slides_finely)
      continue;
    const bool is_wide = pool.window.kernel[i] > 3 && (cells == 1 || pool.kind != Pool::Kind::Max);
    if (is_wide || std::ranges::any_of(graph.nodes, pools_too)) {
      return "its window seems to be fitted to the image";
    }
  }
  return "";
}

const Window* window_of(const Op& op) {
  if (const auto* conv = std::get_if<Conv>(&op)) return &conv->window;
  const auto* pool = std::get_if<Pool>(&op);
  return pool != nullptr ? &pool->window : nullptr;
}

bool is_padded_unevenly(const Graph& graph, const SizeTrials& trials, ValueId x,
                        const Window& window, size_t i) {
  if (i < window.pads_before.size() && window.pads_before[i] != window.pads_after[i]) return true;
  if (graph.op<Pad>(x) == nullptr) return false;
  return (trials.shape(x)[i + 2] - trials.shape(graph.nodes[x].inputs[0])[i + 2]) % 2 != 0;
}

}  // namespace

std::string_view baked_size_in(const Graph& graph, const SizeTrials& trials, ValueId id) {
  const Node& node = graph.nodes[id];
  if (is_any_of<Slice, SplitPart, ConvTranspose>(node.op))
    return baked_crop(trials, node.inputs[0], id);
  if (const auto* gather = graph.op<Gather>(id))
    return baked_index(graph, trials, node, gather->axis);
  if (const auto* gather = graph.op<GatherElements>(id))
    return baked_index(graph, trials, node, gather->axis);
  const auto* pool = graph.op<Pool>(id);
  return pool != nullptr ? baked_window(graph, trials, id, *pool) : "";
}

void require_exported_remainders(Graph& graph, const SizeTrials& trials) {
  for (ValueId id = graph.nodes.size(); id-- > 0;) {
    const Window* window = window_of(graph.nodes[id].op);
    if (window == nullptr || trials.failure(id)) continue;
    const ValueId x = graph.nodes[id].inputs[0];
    Index strides(trials.shape(x).size(), 1);
    Index remainders(strides.size(), 0);
    for (size_t i = 0; i < window->strides.size(); ++i) {
      if (!trials.follows_image(x, i + 2) || !is_padded_unevenly(graph, trials, x, *window, i))
        continue;
      strides[i + 2] = window->strides[i];
      remainders[i + 2] = trials.shape(x)[i + 2] % window->strides[i];
    }
    if (std::ranges::max(strides) == 1) continue;

    // An Expand to the nearest such size changes nothing, or fails.
    const std::string name = graph.nodes[id].name;
    const auto with = [&](Binary::Kind kind, ValueId sizes, const Index& numbers) {
      const ValueId operand =
          graph.add_constant(Tensor::from_integers({DType::Int64, {std::ssize(numbers)}}, numbers));
      return graph.add(Binary{kind}, {sizes, operand}, name);
    };
    using enum Binary::Kind;
    const ValueId rounded = with(Mul, with(Div, graph.add(ShapeOf{}, {x}, name), strides), strides);
    const ValueId checked = graph.add(Expand{}, {x, with(Add, rounded, remainders)}, name);
    graph.nodes[id].inputs[0] = checked;
  }
  graph.tidy();
}

}  // namespace convserve
