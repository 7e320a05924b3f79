#pragma once

#include <string>
#include <vector>

#include "graph/tensor.h"
#include "imaging/codec.h"
#include "imaging/image_config.h"

// An output is an image if it has four axes, or is [batch, height, width]. Its channels are on
// axis 1, or on the last if `channels_last`.

namespace convserve {

// Softmax runs over the channels.
Tensor activate(const Tensor& output, Activation activation, bool channels_last);

// An output of four axes or more, without its channel axis: uint8, or uint16 past 256 classes.
Tensor argmax_mask(const Tensor& output, bool channels_last);
// uint8: 1 where the value is above the threshold.
Tensor threshold_mask(const Tensor& output, float threshold);

// [rows, width, bands], ready to encode, from a batch of one. A mask's values stay as they are.
Tensor as_pixels(const Tensor& output, const Postprocess& config, bool channels_last, bool is_mask);

struct Score {
  int64_t index;
  double value;
};
// Best first, ties in order of index, and NaN last.
std::vector<Score> top_scores(std::span<const double> values, int64_t count);

}  // namespace convserve
