#pragma once

#include "graph/tensor.h"
#include "imaging/image_config.h"

namespace convserve {

// The given rows and columns of `pixels` [height, width, bands] once resized to `size`. It follows
// Pillow, whose results models are trained on: libvips' own resize gives other pixels.
Tensor resample(const Tensor& pixels, ImageSize size, ResizeFilter filter, Interval rows,
                Interval columns);

}  // namespace convserve
