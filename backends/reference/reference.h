#pragma once

#include <memory>
#include <vector>

#include "backends/device.h"
#include "graph/graph.h"

// Every operator written out from its definition, computing in double precision. It judges the
// other back ends and folds constants, and makes no attempt to be fast.

namespace convserve::reference {

std::unique_ptr<Device> make_device(int64_t memory_limit);

// Takes any strides, and any region.
std::unique_ptr<Kernel> compile(const KernelRequest& request);

// An Evaluator.
Tensor evaluate(const Op& op, const std::vector<const Tensor*>& inputs, TensorType output);

// Runs the graph as it stands, a node at a time, with no plan, views or fusion.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace convserve::reference
