#include "graph/graph.h"

#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace convserve {
namespace {

// `known` has the types of the nodes before it.
DType result_dtype(const Graph& graph, const Node& node, const std::vector<DType>& known) {
  const auto of_input = [&](size_t i) {
    return node.input(i) < known.size() ? known[node.input(i)] : DType::Float32;
  };
  if (is_any_of<ShapeOf, TopK, NonMaxSuppression, NonZero, Unique, MaxPoolIndices>(node.op))
    return DType::Int64;
  return std::visit(
      Overloaded{[&](const Input& op) {
                   return op.index < graph.inputs.size() ? graph.inputs[op.index].dtype
                                                         : DType::Float32;
                 },
                 [](const Constant& op) { return op.value.dtype(); },
                 [](const Cast& op) { return op.to; }, [](const Quantize& op) { return op.to; },
                 [](const Dequantize& /*op*/) { return DType::Float32; },
                 [](const Random& /*op*/) { return DType::Float32; },
                 [](const ResultOf& op) { return op.dtype; },
                 [&](const Where& /*op*/) { return of_input(1); },
                 [&](const Binary& op) {
                   return op.kind >= Binary::Kind::Equal ? DType::Bool : of_input(0);
                 },
                 [&](const Reduce& op) {
                   return op.kind >= Reduce::Kind::ArgMax ? op.index_dtype() : of_input(0);
                 },
                 [&](const auto& /*other*/) { return of_input(0); }},
      node.op);
}

ValueId past_identities(const Graph& graph, ValueId id) {
  while (graph.op<Identity>(id) != nullptr) id = graph.nodes[id].inputs[0];
  return id;
}

}  // namespace

std::string Node::description() const { return text("{} {}", name_of(op), in_quotes(name)); }

void require_declared_dtype(const Port& output, DType made) {
  if (made == output.dtype) return;
  reject("output {} is declared as {}, but the graph makes {}", in_quotes(output.name),
         name_of(output.dtype), name_of(made));
}

void change_loop_bodies(Graph& graph, const std::function<void(const Node&, Graph&)>& change) {
  for (Node& node : graph.nodes) {
    auto* loop = std::get_if<Loop>(&node.op);
    if (loop == nullptr) continue;
    Graph body = *loop->body;
    change(node, body);
    loop->body = std::make_shared<const Graph>(std::move(body));
  }
}

ValueId Graph::add(Op op, std::vector<ValueId> inputs, std::string name) {
  nodes.push_back({std::move(op), std::move(inputs), std::move(name), {}});
  return nodes.size() - 1;
}

ValueId Graph::add_constant(Tensor value, std::string name) {
  TensorType type = value.type();
  nodes.push_back({Constant{std::move(value)}, {}, std::move(name), std::move(type)});
  return nodes.size() - 1;
}

ValueId Graph::add_input(Port port) {
  inputs.push_back(std::move(port));
  return add(Input{inputs.size() - 1}, {}, inputs.back().name);
}

const Tensor* Graph::constant(ValueId id) const {
  const auto* constant = op<Constant>(id);
  return constant != nullptr ? &constant->value : nullptr;
}

void Graph::extend_dtypes(std::vector<DType>& known) const {
  while (known.size() < nodes.size())
    known.push_back(result_dtype(*this, nodes[known.size()], known));
}

std::vector<int> Graph::use_counts() const {
  std::vector<int> counts(nodes.size());
  for (const Node& node : nodes) {
    for (const ValueId input : node.inputs) {
      if (input != kAbsent) ++counts[input];
    }
  }
  for (const Port& output : outputs) ++counts[output.value];
  return counts;
}

void Graph::tidy() {
  for (Node& node : nodes) {
    for (ValueId& input : node.inputs) input = past_identities(*this, input);
  }
  for (Port& output : outputs) output.value = past_identities(*this, output.value);

  // Depth first, with a stack of our own: a chain of nodes can be longer than the call stack.
  std::vector<Node> sorted;
  std::vector<ValueId> new_ids(nodes.size(), kAbsent);
  for (Port& output : outputs) {
    std::vector<std::pair<ValueId, size_t>> stack;
    if (new_ids[output.value] == kAbsent) stack.emplace_back(output.value, 0);
    while (!stack.empty()) {
      auto& [id, next] = stack.back();
      if (next == nodes[id].inputs.size()) {
        new_ids[id] = sorted.size();
        sorted.push_back(std::move(nodes[id]));
        stack.pop_back();
        continue;
      }
      ValueId& input = nodes[id].inputs[next];
      if (input != kAbsent && new_ids[input] == kAbsent) {
        stack.emplace_back(input, 0);
      } else {
        if (input != kAbsent) input = new_ids[input];
        ++next;
      }
    }
    output.value = new_ids[output.value];
  }
  nodes = std::move(sorted);
}

}  // namespace convserve
