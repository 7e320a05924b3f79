#pragma once

#include "graph/geometry/image_axes.h"
#include "graph/graph.h"

namespace convserve {

// A model's first batch of images or of volumes.
struct InputLayout {
  // Empty if it has none.
  Shape sizes;
  ChannelAxis channels = ChannelAxis::First;
};

// Where an output of four axes or more has its channels, which need not be where the input has
// them. `shape` is that of the graph's `value`.
ChannelAxis find_channel_axis(const Graph& graph, ValueId value, const Shape& shape,
                              const InputLayout& input);

}  // namespace convserve
