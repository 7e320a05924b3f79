#pragma once

#include <optional>

#include "graph/graph.h"
#include "imaging/image_input.h"

namespace convserve {

// Where an image-shaped output lies on the image that the model was given.
struct OutputGrid {
  size_t row_axis = 2;
  size_t column_axis = 3;
  ImageSize size;
  ImageMapping mapping;
};

// One graph, resolved for an image and for one that is longer on one side.
struct Growth {
  const Graph& before;
  const Graph& after;
  // The side's length before, and what was added to it.
  int64_t length = 0;
  int64_t step = 0;
};

// None unless one axis of the value follows the height, and another the width. Its size is not set.
std::optional<OutputGrid> grid_of(ValueId value, const Growth& taller, const Growth& wider);

// For an output whose size does not follow the image: none unless it has the image's proportions.
std::optional<OutputGrid> stretched_grid(const Shape& shape, ImageSize image,
                                         const ImageAxes& axes);

}  // namespace convserve
