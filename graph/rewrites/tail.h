#pragma once

#include <optional>

#include "graph/graph.h"

// A plan needs every shape before it runs, but a detector's last steps have shapes that depend on
// what it found. Those steps are its tail, which the host computes from the plan's results.

namespace convserve {

// Leaves in `graph` the part that can be planned, with the tail's inputs as its outputs. The tail
// has the model's outputs. None, and nothing changes, if all can be planned.
std::optional<Graph> cut_tail(Graph& graph);

}  // namespace convserve
