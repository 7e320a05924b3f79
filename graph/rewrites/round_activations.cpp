#include <algorithm>

#include "graph/rewrites/rewrites.h"

namespace convserve {
namespace {

constexpr size_t kBiasInput = 2;

bool convolves(const Op& op) { return is_any_of<Conv, ConvTranspose>(op); }

bool can_write_any_type(const Op& op) {
  return convolves(op) || only_moves(op) ||
         is_any_of<Pool, Resize, Unary, Binary, Cast, ScaleShift, LayerNorm>(op);
}

bool is_gentle(const Unary& op) {
  using enum Unary::Kind;
  return op.kind == Relu || op.kind == LeakyRelu || op.kind == Clip;
}

bool is_residual(const Graph& graph, const Node& reader, ValueId id) {
  return graph.constant(id) == nullptr && graph.nodes[id].type.shape == reader.type.shape;
}

// The input must be a residual, and every step after its sum must be harmless too.
bool epilogue_keeps_errors_small(const Graph& graph, const Node& node, size_t input) {
  bool is_added = false;
  size_t operand = kFirstEpilogueInput;
  for (const EpilogueStep& step : *epilogue_of(node.op)) {
    const auto* binary = std::get_if<Binary>(&step);
    if (binary == nullptr) {
      if (is_added && !is_gentle(std::get<Unary>(step))) return false;
      continue;
    }
    const bool is_sum = binary->kind == Binary::Kind::Add;
    const bool adds_residual = is_sum && is_residual(graph, node, node.inputs[operand]);
    if (is_added && is_sum && !adds_residual) return false;
    if (operand++ == input) is_added = adds_residual;
  }
  return is_added;
}

// Whether a rounding error in this input stays about as small in the result. It does not where a
// constant is taken away, or through a function as steep as Exp or Round.
bool keeps_errors_small(const Graph& graph, const Node& node, size_t input) {
  if (convolves(node.op)) return epilogue_keeps_errors_small(graph, node, input);
  if (const auto* unary = std::get_if<Unary>(&node.op)) return is_gentle(*unary);
  if (const auto* binary = std::get_if<Binary>(&node.op)) {
    return binary->kind == Binary::Kind::Add && std::ranges::all_of(node.inputs, [&](ValueId id) {
             return is_residual(graph, node, id);
           });
  }
  return only_moves(node.op) || is_any_of<Pool, Resize>(node.op);
}

// Starts from every value, and strikes out those that must stay as they are.
std::vector<bool> values_to_round(const Graph& graph) {
  std::vector<ValueId> struck;
  struck.reserve(graph.nodes.size());
  // For each value, those that cannot be rounded unless it is.
  std::vector<std::vector<ValueId>> dependants(graph.nodes.size());
  for (const Port& output : graph.outputs) struck.push_back(output.value);
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    const bool is_float32 = node.type.dtype == DType::Float32;
    if (!is_float32 || !can_write_any_type(node.op)) struck.push_back(id);
    for (size_t i = convolves(node.op) ? 1 : 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kAbsent) continue;
      (keeps_errors_small(graph, node, i) ? dependants[id] : struck).push_back(node.inputs[i]);
      if (only_moves(node.op)) dependants[node.inputs[i]].push_back(id);
    }
  }
  std::vector<bool> is_rounded(graph.nodes.size(), true);
  while (!struck.empty()) {
    const ValueId id = struck.back();
    struck.pop_back();
    if (is_rounded[id]) struck.append_range(dependants[id]);
    is_rounded[id] = false;
  }
  return is_rounded;
}

}  // namespace

void round_activations(Graph& graph, DType dtype) {
  if (dtype == DType::Float32) return;
  const std::vector<bool> is_rounded = values_to_round(graph);
  for (ValueId id = 0; id < is_rounded.size(); ++id) {
    if (!is_rounded[id]) continue;
    Node& node = graph.nodes[id];
    node.type.dtype = dtype;
    if (auto* cast = std::get_if<Cast>(&node.op)) cast->to = dtype;
    if (auto* pad = std::get_if<Pad>(&node.op)) pad->value = pad->value.converted(dtype);
    // A fused engine reads the bias in the type of its result.
    const Tensor* bias = convolves(node.op) ? graph.constant(node.input(kBiasInput)) : nullptr;
    if (bias == nullptr) continue;
    const ValueId rounded = graph.add_constant(bias->converted(dtype));
    graph.nodes[id].inputs[kBiasInput] = rounded;
  }
  graph.tidy();
}

}  // namespace convserve
