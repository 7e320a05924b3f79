#pragma once

#include "graph/graph.h"

namespace convserve {

// One of a graph's inputs, and where its height and width lie.
struct ImageAxes {
  size_t input = 0;
  size_t row = 2;
  size_t column = 3;
};

// Makes the height and width of these inputs dynamic, and rewrites the sizes that an exporter baked
// into Resize and Reshape. Refuses, by name, a node that holds such a size in any other way.
void free_image_size(Graph& graph, const std::vector<ImageAxes>& images, const Evaluator& evaluate);

}  // namespace convserve
