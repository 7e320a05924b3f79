#pragma once

#include <vector>

#include "imaging/codec.h"

namespace convserve {

// Gives a model of `channels` channels (or kDynamic) the bands it needs: those in `picked` if there
// are any, else grey or RGB for one or three channels, else the file's own.
Raster select_bands(Raster raster, int64_t channels, const std::vector<int64_t>& picked);

// `pixels` is [height, width, bands].
Tensor pick_bands(const Tensor& pixels, const std::vector<int64_t>& picked);

}  // namespace convserve
