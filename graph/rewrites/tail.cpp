#include "graph/rewrites/tail.h"

#include <algorithm>

#include "base/error.h"

namespace convserve {
namespace {

// What a value's elements depend on, from the earliest to be known to the latest.
enum class Origin : uint8_t { Shapes, Inputs, Layers };

// For each node of the tail, the node that put it there; kAbsent for any other.
std::vector<ValueId> find_causes(const Graph& graph) {
  std::vector<Origin> origins(graph.nodes.size(), Origin::Shapes);
  std::vector<ValueId> causes(graph.nodes.size(), kAbsent);
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    // An input's values can be part of a plan's key, so they may still decide a shape.
    const Origin too_late = runs_on_host(node.op) ? Origin::Inputs : Origin::Layers;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == kAbsent) continue;
      if (!is_any_of<ShapeOf>(node.op)) origins[id] = std::max(origins[id], origins[input]);
      const bool is_cause = i >= first_parameter(node.op) && origins[input] >= too_late;
      causes[id] = std::min({causes[id], causes[input], is_cause ? id : kAbsent});
    }
    if (is_any_of<Input>(node.op)) origins[id] = Origin::Inputs;
    if (is_any_of<Conv, ConvTranspose, Pool>(node.op)) origins[id] = Origin::Layers;
    if (causes[id] != kAbsent && is_any_of<Conv, ConvTranspose>(node.op)) {
      fail(Code::Unimplemented,
           "{} comes after {}, which depends on the model's own results and so can only follow "
           "the last convolution; export the stages as separate models",
           node.description(), graph.nodes[causes[id]].description());
    }
  }
  return causes;
}

}  // namespace

std::optional<Graph> cut_tail(Graph& graph) {
  const std::vector<ValueId> causes = find_causes(graph);
  if (std::ranges::all_of(causes, [](ValueId cause) { return cause == kAbsent; })) {
    return std::nullopt;
  }
  std::vector<DType> dtypes;
  graph.extend_dtypes(dtypes);
  Graph tail{.nodes = graph.nodes, .outputs = std::exchange(graph.outputs, {})};
  const auto hand_over = [&](ValueId id) {
    const bool is_handed_over =
        id != kAbsent && std::ranges::contains(graph.outputs, id, &Port::value);
    if (id == kAbsent || is_handed_over || causes[id] != kAbsent || graph.constant(id) != nullptr) {
      return;
    }
    tail.nodes[id].op = Input{tail.inputs.size()};
    tail.nodes[id].inputs.clear();
    tail.inputs.push_back({.name = graph.nodes[id].name, .dtype = dtypes[id]});
    graph.outputs.emplace_back(tail.inputs.back()).value = id;
  };
  for (ValueId id = 0; id < causes.size(); ++id) {
    if (causes[id] != kAbsent) std::ranges::for_each(graph.nodes[id].inputs, hand_over);
  }
  std::ranges::for_each(tail.outputs, hand_over, &Port::value);
  graph.tidy();
  tail.tidy();
  return tail;
}

}  // namespace convserve
