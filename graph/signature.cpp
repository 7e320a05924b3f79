#include "graph/signature.h"

#include <algorithm>

#include "base/error.h"
#include "graph/rewrites/rewrites.h"

namespace convserve {
namespace {

struct Guess {
  int64_t batch;
  int64_t side;
};

Graph specialize_for(const Graph& graph, Guess guess, const Evaluator& evaluate) {
  std::vector<BoundInput> inputs;
  for (const Port& port : graph.inputs) {
    Shape shape = port.shape.value_or(Shape{});
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == kDynamic) shape[axis] = axis == 0 ? guess.batch : guess.side;
    }
    inputs.push_back({.type = {port.dtype, shape}, .value = std::nullopt});
  }
  return specialize(graph, inputs, evaluate);
}

std::optional<Graph> try_guess(const Graph& graph, Guess guess, const Evaluator& evaluate,
                               std::string* first_failure = nullptr) {
  try {
    return specialize_for(graph, guess, evaluate);
  } catch (const Error& error) {
    if (error.code() == Code::Unimplemented) throw;
    if (first_failure != nullptr && first_failure->empty()) *first_failure = error.what();
    return std::nullopt;
  }
}

// A constant that changes with the batch's size could make a sample's result depend on it.
bool have_same_constants(const Graph& a, const Graph& b) {
  if (a.nodes.size() != b.nodes.size()) return false;
  for (ValueId id = 0; id < a.nodes.size(); ++id) {
    const Tensor* first = a.constant(id);
    const Tensor* second = b.constant(id);
    if ((first == nullptr) != (second == nullptr)) return false;
    if (first != nullptr && first->data() != second->data() && first->bytes() != second->bytes()) {
      return false;
    }
  }
  return true;
}

bool batches(const Graph& graph, int64_t side, const Evaluator& evaluate) {
  const bool all_lead_with_a_dynamic_axis = std::ranges::all_of(graph.inputs, [](const Port& port) {
    return port.shape && !port.shape->empty() && port.shape->front() == kDynamic;
  });
  if (graph.inputs.empty() || !all_lead_with_a_dynamic_axis) return false;
  const std::optional<Graph> two = try_guess(graph, {2, side}, evaluate);
  const std::optional<Graph> five = try_guess(graph, {5, side}, evaluate);
  return two && five && have_same_constants(*two, *five) && keeps_samples_apart(*two, 2) &&
         keeps_samples_apart(*five, 5);
}

// Keeps the sizes on which all trials agree.
void merge_outputs(std::vector<Port>& outputs, const std::vector<Graph>& trials) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto shape_in = [&](const Graph& trial) {
      return trial.nodes[trial.outputs[i].value].type.shape;
    };
    Shape merged = shape_in(trials.front());
    for (const Graph& trial : trials) {
      const Shape shape = shape_in(trial);
      for (size_t axis = 0; axis < merged.size(); ++axis) {
        if (shape.size() != merged.size() || shape[axis] != merged[axis]) merged[axis] = kDynamic;
      }
    }
    outputs[i].shape = merged;
  }
}

}  // namespace

Signature infer_signature(const Graph& graph, const Evaluator& evaluate) {
  Signature signature{.inputs = graph.inputs, .outputs = graph.outputs};
  for (Port& output : signature.outputs) {
    if (output.shape) std::ranges::fill(*output.shape, kDynamic);
  }
  if (std::ranges::contains(shape_deciding_inputs(graph), true) ||
      std::ranges::any_of(graph.inputs, [](const Port& port) { return !port.shape; })) {
    return signature;
  }
  if (std::ranges::none_of(graph.inputs, [](const Port& port) {
        return std::ranges::contains(port.shape.value_or(Shape{}), kDynamic);
      })) {
    merge_outputs(signature.outputs, {specialize_for(graph, {1, 1}, evaluate)});
    return signature;
  }

  std::vector<Graph> trials;
  int64_t working_side = 0;
  // Sizes that halve many times, then those that classifiers with a fixed head are made for.
  for (const int64_t side : {256, 1280, 224, 299, 572, 32, 28}) {
    for (const int64_t batch : {1, 3}) {
      if (std::optional<Graph> trial =
              try_guess(graph, {batch, side}, evaluate, &signature.trial_failure)) {
        trials.push_back(std::move(*trial));
        working_side = side;
      }
    }
    if (trials.size() > 2) break;
  }
  if (trials.empty()) return signature;
  signature.trial_failure.clear();
  merge_outputs(signature.outputs, trials);
  signature.batches = batches(graph, working_side, evaluate);
  return signature;
}

Signature with_tail(Signature signature, const Graph& tail) {
  const std::vector<Port> planned = std::exchange(signature.outputs, tail.outputs);
  for (Port& output : signature.outputs) {
    if (output.shape) std::ranges::fill(*output.shape, kDynamic);
    const auto* passed_on = tail.op<Input>(output.value);
    if (passed_on != nullptr && planned[passed_on->index].shape)
      output.shape = planned[passed_on->index].shape;
  }
  signature.batches = false;
  return signature;
}

bool keeps_samples_apart(const Graph& graph, int64_t batch) {
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    Box box = whole_box(graph.nodes[graph.outputs[i].value].type.shape);
    if (box.empty() || box[0].end != batch) return false;
    for (int64_t sample = 0; sample < batch; ++sample) {
      box[0] = {sample, sample + 1};
      for (const std::optional<Box>& read : input_footprints(graph, i, box)) {
        if (read && read->front() != box[0]) return false;
      }
    }
  }
  return true;
}

std::vector<std::optional<Box>> input_footprints(const Graph& graph, size_t output,
                                                 const Box& box) {
  std::vector<std::optional<Box>> read(graph.nodes.size());
  const auto include = [&](ValueId id, const Box& more) {
    if (is_empty(more)) return;
    Box both = read[id].value_or(more);
    for (size_t axis = 0; axis < both.size(); ++axis) both[axis] = hull(both[axis], more[axis]);
    read[id] = both;
  };
  include(graph.outputs[output].value, box);

  std::vector<std::optional<Box>> inputs(graph.inputs.size());
  for (ValueId id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    const std::optional<Box>& needed = read[id];
    if (!needed) continue;
    if (const auto* input = graph.op<Input>(id)) inputs[input->index] = needed;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId from = node.inputs[i];
      if (from == kAbsent) continue;
      include(from,
              footprint(node.op, {i, graph.nodes[from].type.shape, node.type.shape, *needed}));
    }
  }
  return inputs;
}

}  // namespace convserve
