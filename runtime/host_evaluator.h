#pragma once

#include <vector>

#include "graph/graph.h"

namespace convserve {

// An Evaluator that works on the calling thread. It compiles one of the CPU's kernels for the
// occasion, unless the tensors are so small that the reference is quicker.
Tensor evaluate_on_host(const Op& op, const std::vector<const Tensor*>& inputs, TensorType output);

}  // namespace convserve
