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

// The output without its channel axis: uint8, or uint16 past 256 classes.
Tensor argmax_mask(const Tensor& output, bool channels_last);
// uint8: 1 where the value is above the threshold.
Tensor threshold_mask(const Tensor& output, float threshold);

struct EncodingRequest {
  Encoding encoding = Encoding::Png;
  int quality = 95;
  bool channels_last = false;
  // A mask's values are written as they are.
  bool is_mask = false;
};

// One file for each image of the batch.
std::vector<std::string> encode_output(const Tensor& output, const Postprocess& config,
                                       const EncodingRequest& request);

struct Score {
  int64_t index;
  double value;
};
// Best first, ties in order of index, and NaN last.
std::vector<Score> top_scores(std::span<const double> values, int64_t count);

}  // namespace convserve
