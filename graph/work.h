#pragma once

#include "graph/graph.h"

// What the nodes of a specialised graph cost.
namespace convserve {

// Counted as direct convolution; zero for a node that is neither a convolution nor a product.
double multiply_adds(const Graph& graph, ValueId id);

// The constant filters or matrix that a device packs for the node, or kAbsent.
ValueId weights_of(const Graph& graph, ValueId id);
// Of all nodes, as they lie in the model.
int64_t weight_bytes(const Graph& graph);

// Rough rates, to size bands and turns by. No result depends on them.
struct Speed {
  double multiply_adds_per_second = 35e9;
  double bytes_per_second = 8e9;

  double seconds_to_multiply(const Graph& graph, ValueId id) const;
  double seconds_for(const Graph& graph, ValueId id) const;
};

}  // namespace convserve
