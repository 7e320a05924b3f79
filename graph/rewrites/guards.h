#pragma once

#include "graph/graph.h"

namespace convserve {

// For each node, a number for the branches that must be taken for it to be needed, which is 0 if it
// always is. Only the Ifs that `is_open` marks count as choices.
std::vector<size_t> find_guards(const Graph& graph, const std::function<bool(ValueId)>& is_open);

}  // namespace convserve
