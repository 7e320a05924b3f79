#include "graph/rewrites/tail.h"

#include <algorithm>

#include "graph/rewrites/guards.h"

namespace convserve {
namespace {

// What a value's elements depend on, from the earliest to be known to the latest.
enum class Origin : uint8_t { Shapes, Inputs, Layers };

std::vector<bool> find_tail(const Graph& graph) {
  std::vector<Origin> origins(graph.nodes.size(), Origin::Shapes);
  std::vector<bool> is_in_tail(graph.nodes.size());
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    is_in_tail[id] = is_never_planned(node.op);
    // An input's values can be part of a plan's key, so they may still decide a shape.
    const Origin too_late = runs_on_host(node.op) ? Origin::Inputs : Origin::Layers;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == kAbsent) continue;
      if (!is_any_of<ShapeOf>(node.op)) origins[id] = std::max(origins[id], origins[input]);
      if (is_in_tail[input] || (i >= first_parameter(node.op) && origins[input] >= too_late)) {
        is_in_tail[id] = true;
      }
    }
    if (is_any_of<Input>(node.op)) origins[id] = Origin::Inputs;
    if (is_any_of<Conv, ConvTranspose, Pool>(node.op)) origins[id] = Origin::Layers;
  }
  // A branch runs only if it is taken, and need not be valid otherwise.
  const std::vector<size_t> guards = find_guards(graph, [&](ValueId id) { return is_in_tail[id]; });
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    if (guards[id] != 0 && !is_any_of<Input, Constant>(graph.nodes[id].op)) is_in_tail[id] = true;
  }
  return is_in_tail;
}

}  // namespace

std::optional<Graph> cut_tail(Graph& graph) {
  const std::vector<bool> is_in_tail = find_tail(graph);
  if (!std::ranges::contains(is_in_tail, true)) return std::nullopt;
  std::vector<DType> dtypes;
  graph.extend_dtypes(dtypes);
  Graph tail{.nodes = graph.nodes, .outputs = std::exchange(graph.outputs, {})};
  const auto hand_over = [&](ValueId id) {
    const bool is_handed_over =
        id != kAbsent && std::ranges::contains(graph.outputs, id, &Port::value);
    if (id == kAbsent || is_handed_over || is_in_tail[id] || graph.constant(id) != nullptr) {
      return;
    }
    tail.nodes[id].op = Input{tail.inputs.size()};
    tail.nodes[id].inputs.clear();
    tail.inputs.push_back({.name = graph.nodes[id].name, .dtype = dtypes[id]});
    graph.outputs.emplace_back(tail.inputs.back()).value = id;
  };
  for (ValueId id = 0; id < is_in_tail.size(); ++id) {
    if (is_in_tail[id]) std::ranges::for_each(graph.nodes[id].inputs, hand_over);
  }
  std::ranges::for_each(tail.outputs, hand_over, &Port::value);
  graph.tidy();
  tail.tidy();
  return tail;
}

}  // namespace convserve
