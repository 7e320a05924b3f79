#pragma once

#include "graph/graph.h"

// The steps between an image's pixels and a model, and between its scores and a mask. As nodes they
// run on the device's threads, and bytes cross to a GPU in place of floats.

namespace convserve {

// (sample / divisor - mean) / deviation. The lists are empty, or have one value, or one for each
// channel.
struct Normalization {
  size_t channel_axis = 1;
  float divisor = 1;
  std::vector<float> mean;
  std::vector<float> deviation;
};

// Makes a float32 input of four axes take samples of that type.
void normalize_input(Graph& graph, size_t input, DType samples, const Normalization& normalization);

// An argmax, as Reduce::mask_classes describes it. The channel axis stays, with one channel.
struct ClassMask {
  enum class Scores : uint8_t { AsTheyAre, Sigmoid, Softmax };

  int64_t channel_axis = 1;
  int64_t classes = 0;
  Scores scores = Scores::AsTheyAre;

  bool operator==(const ClassMask&) const = default;
};

void mask_output(Graph& graph, size_t output, const ClassMask& mask);

}  // namespace convserve
