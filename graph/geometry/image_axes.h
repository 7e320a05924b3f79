#pragma once

#include <optional>

#include "graph/shape.h"

namespace convserve {

// One of a graph's inputs, and where its height and width lie.
struct ImageAxes {
  size_t input = 0;
  size_t row = 2;
  size_t column = 3;
  // For a volume whose depths are to grow with its rows.
  std::optional<size_t> depth;
};

// Where a batch of images or of volumes has its channels: on axis 1, on the last, or nowhere.
enum class ChannelAxis : uint8_t { First, Last, None };

// The sizes of all but the batch and the channels.
Shape spatial_sizes(const Shape& shape, ChannelAxis channels);
int64_t channel_count(const Shape& shape, ChannelAxis channels);

}  // namespace convserve
