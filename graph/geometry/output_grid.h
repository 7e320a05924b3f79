#pragma once

#include <optional>

#include "graph/geometry/image_size.h"
#include "graph/geometry/size_trials.h"

namespace convserve {

// Where an image-shaped output lies on the image that the model was given.
struct OutputGrid {
  size_t row_axis = 2;
  size_t column_axis = 3;
  ImageSize size;
  ImageMapping mapping;
  // Empty, or the node past which it is not known where the output starts. The offsets are then 0.
  std::string unplaced_by;
};

// None unless one axis of the value follows the height, and another the width. Its size is not set.
// The trials are for an image of that size, and grew it by that step.
std::optional<OutputGrid> grid_of(ValueId value, const SizeTrials& trials, ImageSize image,
                                  int64_t step);

// For an output whose size does not follow the image: none unless it has the image's proportions.
std::optional<OutputGrid> stretched_grid(const Shape& shape, ImageSize image,
                                         const ImageAxes& axes);

}  // namespace convserve
