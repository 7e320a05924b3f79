#pragma once

#include <optional>

#include "graph/graph.h"

// A plan needs every shape before it runs, but a detector's last steps have shapes that depend on
// what it found. Those steps are its tail, which an Interpreter computes from the plan's results.

namespace convserve {

// Leaves in `graph` the part that can be planned, with the tail's inputs as its outputs. The tail
// has the model's outputs. None, and nothing changes, if all can be planned.
std::optional<Graph> cut_tail(Graph& graph);

// Moves the layers of a tail, and of its loops, into graphs that can be planned once their inputs'
// shapes are known. It adds those to `subnets`, and leaves a SubnetCall in the place of each.
void cut_subnets(Graph& tail, std::vector<Graph>& subnets);

}  // namespace convserve
