#include <algorithm>
#include <exception>

#include "base/error.h"
#include "base/text.h"
#include "graph/rewrites/rewrites.h"
#include "graph/work.h"

namespace convserve {
namespace {

bool reads_only_constants(const Graph& graph, const Node& node) {
  return !is_never_planned(node.op) && std::ranges::all_of(node.inputs, [&](ValueId id) {
    return id == kAbsent || graph.constant(id) != nullptr;
  });
}

bool has_branches(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, is_any_of<If>, &Node::op);
}

// For each value that must be known when planning, a node that needs it.
std::vector<const Node*> find_parameters(const Graph& graph) {
  std::vector<const Node*> needed_by(graph.nodes.size());
  for (ValueId id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    for (size_t i = 0; i < node.inputs.size() && !is_any_of<ShapeOf>(node.op); ++i) {
      const Node* reader = i >= first_parameter(node.op) ? &node : needed_by[id];
      if (reader != nullptr && node.inputs[i] != kAbsent) needed_by[node.inputs[i]] = reader;
    }
  }
  return needed_by;
}

// Marks each Dequantize that only layers read, as their weights.
std::vector<bool> find_quantized_weights(const Graph& graph) {
  std::vector<int> other_uses = graph.use_counts();
  for (const Node& node : graph.nodes) {
    if (epilogue_of(node.op) != nullptr && node.input(1) != kAbsent) --other_uses[node.inputs[1]];
  }
  std::vector<bool> found(graph.nodes.size());
  for (ValueId id = 0; id < found.size(); ++id) {
    found[id] = other_uses[id] == 0 && graph.op<Dequantize>(id) != nullptr;
  }
  return found;
}

// Small weights allow a quicker instruction, and each plan should not have to look.
void note_range_of_weights(const Graph& graph, Node& node) {
  const Tensor& weights = *graph.constant(node.inputs[0]);
  const auto note = [&]<class Byte>(std::span<const Byte> numbers) {
    Byte least = numbers[0];
    Byte greatest = numbers[0];
    for (const Byte number : numbers) {
      least = std::min(least, number);
      greatest = std::max(greatest, number);
    }
    Quantization& quantization = std::get<Dequantize>(node.op).quantization;
    std::tie(quantization.low, quantization.high) = std::pair{least, greatest};
  };
  if (weights.size() == 0) return;
  weights.dtype() == DType::Int8 ? note(weights.elements<int8_t>())
                                 : note(weights.elements<uint8_t>());
}

void take_branch(const Graph& graph, Node& node) {
  const Tensor* condition = graph.constant(node.inputs[2]);
  if (condition == nullptr) {
    fail(Code::Unimplemented, "its condition must be known before the model runs");
  }
  if (condition->size() != 1)
    reject("its condition is {}, not one value", format_type(condition->type()));
  node.op = Identity{};
  node.inputs = {node.inputs[condition->integers()[0] != 0 ? 0 : 1]};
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

// A result that is far larger than its inputs, or slow to make, is left to the run, which counts
// memory and can be stopped.
bool is_worth_folding(const Graph& graph, ValueId id, int64_t always_up_to) {
  constexpr double kMostOperations = 1 << 26;
  const Node& node = graph.nodes[id];
  int64_t elements = always_up_to;
  for (const ValueId input : node.inputs) {
    if (input != kAbsent) elements += element_count(graph.nodes[input].type.shape);
  }
  const int64_t results = element_count(node.type.shape);
  const Pool* pool = graph.op<Pool>(id);
  double operations = pool != nullptr ? static_cast<double>(results) : multiply_adds(graph, id);
  for (size_t axis = 0; pool != nullptr && axis < pool->window.rank(); ++axis) {
    operations *= static_cast<double>(pool->window.kernel[axis]);
  }
  return results <= elements && operations <= kMostOperations;
}

// For a resolved node that reads only constants.
void fold(const Graph& graph, Node& node, const Evaluator& evaluate) {
  if (is_any_of<Constant>(node.op)) return;
  std::vector<const Tensor*> values;
  values.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) values.push_back(graph.constant(id));
  node.op = Constant{evaluate_node(node.op, values, node.type, evaluate)};
  node.inputs.clear();
}

// What folding may add to a graph's constants. Dequantising takes several float32 copies of bytes.
class FoldingBudget {
 public:
  FoldingBudget(const Graph& graph, int64_t base_bytes) : limit_(base_bytes) {
    for (const Node& node : graph.nodes) {
      if (is_any_of<Constant>(node.op)) limit_ += 32 * node.type.bytes();
    }
  }

  bool take(const Node& node) {
    const int64_t bytes = is_any_of<Identity, Reshape>(node.op) ? 0 : node.type.bytes();
    if (bytes > limit_ - used_) return false;
    used_ += bytes;
    return true;
  }

  void require(const Node& node) {
    if (take(node)) return;
    fail(Code::ResourceExhausted, "the constants that the model computes pass the limit of {}",
         format_bytes(limit_));
  }

 private:
  int64_t limit_;
  int64_t used_ = 0;
};

bool changes_nothing(const Graph& graph, const Node& node) {
  return is_any_of<Cast, Reshape, Expand>(node.op) && graph.nodes[node.inputs[0]].type == node.type;
}

void require_outputs(const Graph& graph, const std::vector<std::exception_ptr>& failures) {
  for (const Port& output : graph.outputs) {
    if (failures[output.value]) std::rethrow_exception(failures[output.value]);
    require_declared_dtype(output, graph.nodes[output.value].type.dtype);
  }
}

std::exception_ptr inherited_failure(const Node& node,
                                     const std::vector<std::exception_ptr>& failures) {
  std::exception_ptr last;
  for (const ValueId input : node.inputs) {
    if (input != kAbsent && failures[input]) last = failures[input];
  }
  return last;
}

// Resolves each node in turn, and hands all but the inputs and the file's constants to `settle`. A
// failure counts only if it reaches an output, since it may lie in a branch that is not taken.
std::vector<std::exception_ptr> resolve_all(Graph& graph, const std::vector<BoundInput>& inputs,
                                            bool goes_on,
                                            const std::function<void(ValueId)>& settle) {
  const bool defers_failures = goes_on || has_branches(graph);
  std::vector<std::exception_ptr> failures(graph.nodes.size());
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    if (const auto* input = std::get_if<Input>(&node.op)) {
      const BoundInput& bound = inputs[input->index];
      node.type = bound.type;
      if (bound.value) node.op = Constant{*bound.value};
      continue;
    }
    if (is_any_of<Constant>(node.op)) continue;
    try {
      with_context(node.description(), [&] {
        // First, so that an If does not inherit the failure of the branch that it leaves.
        if (is_any_of<If>(node.op) && !failures[node.inputs[2]]) take_branch(graph, node);
        failures[id] = inherited_failure(node, failures);
        if (failures[id]) return;
        resolve_node(graph, node);
        settle(id);
      });
    } catch (const Error&) {
      if (!defers_failures) throw;
      failures[id] = std::current_exception();
    }
  }
  if (!goes_on) require_outputs(graph, failures);
  return failures;
}

}  // namespace

void fold_constants(Graph& graph, const Evaluator& evaluate) {
  constexpr int64_t kLargestWeights = int64_t{1} << 27;
  FoldingBudget budget(graph, int64_t{1} << 30);
  const bool defers_failures = has_branches(graph);
  const std::vector<bool> stays_bytes = find_quantized_weights(graph);
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    const bool is_decided = is_any_of<If>(node.op) && graph.constant(node.inputs[2]) != nullptr;
    if (is_decided) with_context(node.description(), [&] { take_branch(graph, node); });
    if (is_any_of<Input, Constant>(node.op) || !reads_only_constants(graph, node)) continue;
    const Node unresolved = node;
    try {
      with_context(node.description(), [&] {
        resolve_node(graph, node);
        if (is_any_of<Constant>(node.op)) {
          budget.require(node);
        } else if (!stays_bytes[id] && is_worth_folding(graph, id, kLargestWeights) &&
                   budget.take(node)) {
          fold(graph, node, evaluate);
        } else {
          node = unresolved;
        }
        if (stays_bytes[id]) note_range_of_weights(graph, node);
      });
    } catch (const Error& error) {
      if (!defers_failures || error.code() == Code::ResourceExhausted) throw;
      node = unresolved;
    }
  }
  graph.tidy();
}

std::vector<bool> shape_deciding_inputs(const Graph& graph) {
  std::vector<bool> deciding(graph.inputs.size());
  const std::vector<const Node*> needed_by = find_parameters(graph);
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    if (const auto* input = graph.op<Input>(id)) deciding[input->index] = needed_by[id] != nullptr;
  }
  return deciding;
}

std::vector<std::exception_ptr> resolve_nodes(Graph& graph, const std::vector<BoundInput>& inputs,
                                              const Evaluator& evaluate, bool goes_on) {
  constexpr int64_t kLargestTable = int64_t{1} << 16;
  constexpr int64_t kLargestParameter = int64_t{1} << 24;
  const std::vector<const Node*> needed_by = find_parameters(graph);
  const std::vector<bool> stays_bytes = find_quantized_weights(graph);
  FoldingBudget budget(graph, int64_t{512} << 20);
  return resolve_all(graph, inputs, goes_on, [&](ValueId id) {
    Node& node = graph.nodes[id];
    const int64_t largest = needed_by[id] != nullptr ? kLargestParameter : kLargestTable;
    if (is_any_of<Constant>(node.op)) {
      budget.require(node);
    } else if (!stays_bytes[id] && reads_only_constants(graph, node) &&
               is_worth_folding(graph, id, largest) && budget.take(node)) {
      fold(graph, node, evaluate);
    } else if (changes_nothing(graph, node)) {
      node.op = Identity{};
    }
  });
}

Graph specialize(Graph graph, const std::vector<BoundInput>& inputs, const Evaluator& evaluate) {
  resolve_nodes(graph, inputs, evaluate, /*goes_on=*/false);
  graph.tidy();
  return graph;
}

// The evaluator would take seconds over a model's weights.
Tensor evaluate_node(const Op& op, const std::vector<const Tensor*>& inputs, const TensorType& type,
                     const Evaluator& evaluate) {
  if (is_any_of<Identity, Reshape>(op)) return inputs[0]->reshaped(type.shape);
  if (const auto* quantize = std::get_if<Quantize>(&op)) {
    return quantize->quantization.quantize(*inputs[0], quantize->to);
  }
  const auto* dequantize = std::get_if<Dequantize>(&op);
  return dequantize != nullptr ? dequantize->quantization.dequantize(*inputs[0])
                               : evaluate(op, inputs, type);
}

}  // namespace convserve
