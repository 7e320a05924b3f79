#include "graph/work.h"

#include <set>

namespace convserve {

double multiply_adds(const Graph& graph, ValueId id) {
  const Node& node = graph.nodes[id];
  const bool is_recurrent = is_any_of<Recurrence>(node.op);
  if (epilogue_of(node.op) == nullptr && !is_recurrent) return 0;
  const Shape& input = graph.nodes[node.inputs[0]].type.shape;
  const Shape& weights = graph.nodes[node.inputs[1]].type.shape;
  const auto count = [](const Shape& shape) { return static_cast<double>(element_count(shape)); };
  if (is_recurrent) return count(input) * static_cast<double>(weights[1]);
  return count(is_any_of<ConvTranspose>(node.op) ? input : node.type.shape) *
         count(is_any_of<MatMul>(node.op) ? Shape{input.back()}
                                          : Shape(weights.begin() + 1, weights.end()));
}

ValueId weights_of(const Graph& graph, ValueId id) {
  const Node& node = graph.nodes[id];
  const bool has_weights =
      epilogue_of(node.op) != nullptr && graph.constant(node.inputs[1]) != nullptr;
  return has_weights ? node.inputs[1] : kAbsent;
}

int64_t weight_bytes(const Graph& graph) {
  std::set<ValueId> counted = {kAbsent};
  int64_t bytes = 0;
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    const ValueId weights = weights_of(graph, id);
    if (counted.insert(weights).second) bytes += graph.nodes[weights].type.bytes();
  }
  return bytes;
}

double Speed::seconds_to_multiply(const Graph& graph, ValueId id) const {
  // Bytes are two to four times as quick as floats.
  return multiply_adds(graph, id) / multiply_adds_per_second /
         (graph.nodes[id].op.encodings ? 2 : 1);
}

double Speed::seconds_for(const Graph& graph, ValueId id) const {
  const Node& node = graph.nodes[id];
  if (node.inputs.empty()) return 0;
  const double bytes = static_cast<double>(node.type.bytes()) +
                       static_cast<double>(graph.nodes[node.inputs[0]].type.bytes());
  return std::max(seconds_to_multiply(graph, id), bytes / bytes_per_second);
}

}  // namespace convserve
