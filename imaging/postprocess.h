#pragma once

#include <string>
#include <vector>

#include "graph/geometry/image_axes.h"
#include "graph/tensor.h"
#include "imaging/image_config.h"

namespace convserve {

// Softmax runs over the channels.
Tensor activate(const Tensor& output, Activation activation, ChannelAxis place);

// In both kinds of mask, the type's largest value marks a pixel that has a NaN for a score.
// This one lacks the channel axis, and is uint8, or uint16 past 256 classes.
Tensor argmax_mask(const Tensor& output, ChannelAxis place);
// uint8: 1 where the value is above the threshold.
Tensor threshold_mask(const Tensor& output, float threshold);

// [rows, width, channels] from a batch of one, of a type that samples can have. A volume's slices
// follow one another.
Tensor interleave(const Tensor& output, ChannelAxis channels);

struct Score {
  int64_t index;
  double value;
};
// Best first, ties in order of index, and NaN last.
std::vector<Score> top_scores(std::span<const double> values, int64_t count);

}  // namespace convserve
