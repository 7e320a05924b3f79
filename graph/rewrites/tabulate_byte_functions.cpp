#include <algorithm>
#include <numeric>

#include "graph/rewrites/quantized.h"

namespace convserve {
namespace {

constexpr int64_t kEntries = std::tuple_size_v<ByteTable>;

// Each element of a value, as a function of the same element of a tensor of bytes.
struct ByteFunction {
  ValueId source = kAbsent;
  Tensor values;
};

Tensor every_byte(DType dtype) {
  Tensor bytes({dtype, {kEntries}});
  std::ranges::iota(bytes.elements<uint8_t>(), uint8_t{0});
  return bytes;
}

bool treats_elements_alike(const Graph& graph, ValueId id) {
  const Node& node = graph.nodes[id];
  // Integer arithmetic may fail on bytes that never occur.
  return (is_any_of<Unary, Binary>(node.op) && node.type.dtype == DType::Float32) ||
         is_any_of<Lookup>(node.op) || per_tensor<Quantize>(graph, id) != nullptr ||
         per_tensor<Dequantize>(graph, id) != nullptr;
}

// `known` has those of the nodes before it. The source is kAbsent if it is no such function.
ByteFunction function_of(const Graph& graph, ValueId id, const std::vector<ByteFunction>& known,
                         const Evaluator& evaluate) {
  if (!treats_elements_alike(graph, id)) return {};
  const Node& node = graph.nodes[id];
  ValueId source = kAbsent;
  std::vector<Tensor> operands;
  for (const ValueId input : node.inputs) {
    if (const Tensor* constant = graph.constant(input)) {
      if (constant->size() != 1) return {};
      operands.push_back(constant->reshaped({}));
      continue;
    }
    const ByteFunction& function = known[input];
    if (function.source == kAbsent || (source != kAbsent && source != function.source)) return {};
    source = function.source;
    operands.push_back(function.values);
  }
  if (source == kAbsent || graph.nodes[source].type.shape != node.type.shape) return {};
  std::vector<const Tensor*> arguments;
  arguments.reserve(operands.size());
  for (const Tensor& operand : operands) arguments.push_back(&operand);
  return {source, evaluate(node.op, arguments, {node.type.dtype, {kEntries}})};
}

}  // namespace

void tabulate_byte_functions(Graph& graph, const Evaluator& evaluate) {
  std::vector<ByteFunction> functions(graph.nodes.size());
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    ByteFunction& function = functions[id] = function_of(graph, id, functions, evaluate);
    Node& node = graph.nodes[id];
    if (!is_byte(node.type.dtype)) continue;
    const Tensor unchanged = every_byte(node.type.dtype);
    if (function.source == kAbsent) {
      function = {id, unchanged};
    } else if (graph.nodes[function.source].type == node.type &&
               function.values.bytes() == unchanged.bytes()) {
      replace_value(graph, id, function.source);
    } else {
      ByteTable table;
      std::ranges::copy(function.values.elements<uint8_t>(), table.begin());
      node.op = Lookup{std::make_shared<const ByteTable>(table)};
      node.inputs = {function.source};
    }
  }
  graph.tidy();
}

}  // namespace convserve
