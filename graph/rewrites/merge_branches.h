#pragma once

#include "graph/graph.h"

namespace convserve {

// Null unless the value is a float32 constant.
const Tensor* float_constant(const Graph& graph, ValueId id);

// Makes an Add one Conv, if it adds to a Conv another filter of the same input whose taps lie among
// that one's: a Conv, a BatchNorm, or for a depthwise layer the input itself. It needs no shapes.
void merge_branches(Graph& graph, ValueId sum, const std::vector<int>& uses);

}  // namespace convserve
