#pragma once

#include <vector>

#include "imaging/image_reader.h"

namespace convserve {

// Gives a model of `channels` channels (or kDynamic) the ones that it needs: those in `picked`
// if there are any, else grey or RGB for one or three channels, else the file's own.
Raster select_channels(Raster raster, int64_t channels, const std::vector<int64_t>& picked);

// Refuses to pick a channel that is not among the `count` that there are.
void require_channels(const std::vector<int64_t>& picked, int64_t count);

// Refuses a mean or a std that has neither one value nor one for each channel.
void require_per_channel(const std::vector<float>& mean, const std::vector<float>& deviation,
                         int64_t channels);

}  // namespace convserve
