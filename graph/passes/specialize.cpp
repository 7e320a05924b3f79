#include <algorithm>

#include "graph/error.h"
#include "graph/passes/passes.h"
#include "graph/text.h"

namespace convserve {
namespace {

bool reads_only_constants(const Graph& graph, const Node& node) {
  return std::ranges::all_of(
      node.inputs, [&](ValueId id) { return id == kAbsent || graph.constant(id) != nullptr; });
}

void resolve_node(const Graph& graph, Node& node) {
  Arguments arguments;
  for (const ValueId id : node.inputs) {
    if (id == kAbsent) {
      arguments.add_absent();
    } else {
      arguments.add(graph.nodes[id].type, graph.constant(id));
    }
  }
  const size_t data_inputs = std::min(first_parameter(node.op), node.inputs.size());
  node.type = resolve(node.op, arguments);
  node.inputs.resize(is_any_of<Constant>(node.op) ? 0 : data_inputs);
}

// A result that is far larger than its inputs is left to the run, where memory is counted.
bool is_worth_folding(const Graph& graph, const Node& node, int64_t always_up_to) {
  int64_t elements = always_up_to;
  for (const ValueId id : node.inputs) {
    if (id != kAbsent) elements += element_count(graph.nodes[id].type.shape);
  }
  return element_count(node.type.shape) <= elements;
}

// For a resolved node that reads only constants.
void fold(const Graph& graph, Node& node, const Evaluator& evaluate) {
  if (is_any_of<Constant>(node.op)) return;
  std::vector<const Tensor*> values;
  values.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) values.push_back(graph.constant(id));
  node.op = Constant{is_any_of<Identity, Reshape>(node.op) ? values[0]->reshaped(node.type.shape)
                                                           : evaluate(node.op, values, node.type)};
  node.inputs.clear();
}

bool changes_nothing(const Graph& graph, const Node& node) {
  return is_any_of<Cast, Reshape, Expand>(node.op) && graph.nodes[node.inputs[0]].type == node.type;
}

}  // namespace

void fold_constants(Graph& graph, const Evaluator& evaluate) {
  constexpr int64_t kLargestWeights = int64_t{1} << 27;
  for (Node& node : graph.nodes) {
    if (is_any_of<Input, Constant>(node.op) || !reads_only_constants(graph, node)) continue;
    with_context(node.description(), [&] {
      Node resolved = node;
      resolve_node(graph, resolved);
      if (!is_worth_folding(graph, resolved, kLargestWeights)) return;
      fold(graph, resolved, evaluate);
      node = std::move(resolved);
    });
  }
  graph.tidy();
}

std::vector<bool> shape_deciding_inputs(const Graph& graph) {
  std::vector<bool> deciding(graph.inputs.size());
  // For each value that must be known when planning, a node that needs it.
  std::vector<const Node*> needed_by(graph.nodes.size());
  for (ValueId id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (needed_by[id] != nullptr && is_any_of<Conv, ConvTranspose, Pool>(node.op)) {
      fail(Code::Unimplemented, "{}: its shape or parameters depend on the result of {}",
           needed_by[id]->description(), node.description());
    }
    if (const auto* input = std::get_if<Input>(&node.op)) {
      deciding[input->index] = needed_by[id] != nullptr;
    }
    for (size_t i = 0; i < node.inputs.size() && !is_any_of<ShapeOf>(node.op); ++i) {
      const Node* reader = i >= first_parameter(node.op) ? &node : needed_by[id];
      if (reader != nullptr && node.inputs[i] != kAbsent) needed_by[node.inputs[i]] = reader;
    }
  }
  return deciding;
}

Graph specialize(Graph graph, const std::vector<BoundInput>& inputs, const Evaluator& evaluate) {
  constexpr int64_t kLargestTable = int64_t{1} << 16;
  constexpr int64_t kMostRangeBytes = int64_t{512} << 20;
  int64_t range_bytes = 0;
  for (Node& node : graph.nodes) {
    if (const auto* input = std::get_if<Input>(&node.op)) {
      const BoundInput& bound = inputs[input->index];
      node.type = bound.type;
      if (bound.value) node.op = Constant{*bound.value};
      continue;
    }
    with_context(node.description(), [&] {
      const bool is_range = is_any_of<Range>(node.op);
      resolve_node(graph, node);
      if (is_range) range_bytes += node.type.bytes();
      if (range_bytes > kMostRangeBytes) {
        fail(Code::ResourceExhausted, "its tables of positions pass the limit of {}",
             format_bytes(kMostRangeBytes));
      }
      if (reads_only_constants(graph, node) && is_worth_folding(graph, node, kLargestTable)) {
        fold(graph, node, evaluate);
      } else if (changes_nothing(graph, node)) {
        node.op = Identity{};
      }
    });
  }
  graph.tidy();
  for (const Port& output : graph.outputs) {
    if (const DType made = graph.nodes[output.value].type.dtype; made != output.dtype) {
      reject("output {} is declared as {}, but the graph makes {}", in_quotes(output.name),
             name_of(output.dtype), name_of(made));
    }
  }
  return graph;
}

}  // namespace convserve
