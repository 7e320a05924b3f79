#include <algorithm>

#include "graph/rewrites/rewrites.h"

namespace convserve {
namespace {

constexpr size_t kLongestEpilogue = 6;

// A residual of the producer's own shape, or a constant with one value or one for each channel.
bool suits_as_operand(const Graph& graph, const Node& producer, ValueId operand) {
  const Shape& output = producer.type.shape;
  const TensorType& type = graph.nodes[operand].type;
  if (type.dtype != DType::Float32 || output.empty()) return false;
  if (type.shape == output) return true;
  if (graph.constant(operand) == nullptr) return false;
  const size_t from_back = is_any_of<MatMul>(producer.op) ? 1 : output.size() - 1;
  const int64_t channels =
      type.shape.size() >= from_back ? type.shape[type.shape.size() - from_back] : 1;
  return element_count(type.shape) == channels;
}

// The step that `node` applies to its input `side`, if an epilogue can hold it.
std::optional<EpilogueStep> as_step(const Graph& graph, const Node& node, size_t side) {
  if (const auto* unary = std::get_if<Unary>(&node.op)) return *unary;
  const auto* binary = std::get_if<Binary>(&node.op);
  if (binary == nullptr) return std::nullopt;
  using enum Binary::Kind;
  const bool is_supported =
      binary->kind == Add || binary->kind == Mul || (binary->kind == PRelu && side == 0);
  if (is_supported &&
      suits_as_operand(graph, graph.nodes[node.inputs[side]], node.inputs[1 - side])) {
    return *binary;
  }
  return std::nullopt;
}

}  // namespace

void fuse_epilogues(Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  for (Node& node : graph.nodes) {
    if (node.type.dtype != DType::Float32) continue;
    for (size_t side = 0; side < node.inputs.size() && is_any_of<Unary, Binary>(node.op); ++side) {
      const Node& producer = graph.nodes[node.inputs[side]];
      const Epilogue* epilogue = epilogue_of(producer.op);
      if (epilogue == nullptr || epilogue->size() == kLongestEpilogue || producer.op.encodings ||
          node.op.encodings || uses[node.inputs[side]] != 1 || producer.type != node.type) {
        continue;
      }
      const std::optional<EpilogueStep> step = as_step(graph, node, side);
      if (!step) continue;
      // It takes the consumer's place, where the other operand is already computed.
      Node fused = producer;
      epilogue_of(fused.op)->push_back(*step);
      fused.inputs.resize(std::max(fused.inputs.size(), kFirstEpilogueInput), kAbsent);
      if (is_any_of<Binary>(node.op)) fused.inputs.push_back(node.inputs[1 - side]);
      node = std::move(fused);
    }
  }
  graph.tidy();
}

}  // namespace convserve
