#pragma once

#include "graph/geometry/image_axes.h"
#include "graph/graph.h"

namespace convserve {

// Makes the height and width of these inputs dynamic, and rewrites the sizes that an exporter baked
// into Resize and Reshape. Refuses, by name, a node that holds such a size in any other way.
void free_image_size(Graph& graph, const std::vector<ImageAxes>& images, const Evaluator& evaluate);

}  // namespace convserve
