#pragma once

#include <vector>

#include "graph/graph.h"

namespace convserve {

// What a client can rely on before it sends anything.
struct Signature {
  std::vector<Port> inputs;
  // Sizes are inferred, since exporters declare them carelessly. Where no trial input runs, every
  // size is kDynamic.
  std::vector<Port> outputs;
  // The first axis of every input and output is a batch of any size, with independent samples.
  bool batches = false;
  // If no trial input ran, why the first did not. Another size may still run.
  std::string trial_failure;
};

// Specialises the graph for trial shapes. Throws only for what no other guess could change.
Signature infer_signature(const Graph& graph, const Evaluator& evaluate);
// That of a whole model, from that of the part before its tail.
Signature with_tail(Signature signature, const Graph& tail);

// For a specialised graph: whether each output has this batch, and each sample reads only its own.
bool keeps_samples_apart(const Graph& graph, int64_t batch);

// The box of each input that a box of one output reads, in a specialised graph.
std::vector<std::optional<Box>> input_footprints(const Graph& graph, size_t output, const Box& box);

}  // namespace convserve
