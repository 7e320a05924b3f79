#pragma once

#include "backends/cuda/functors/elements.h"

namespace convserve::cuda {

// A convolution as plain sums, for a layer that no engine of cuDNN takes. Its tensors lie as a
// ConvProblem's do.
struct ConvFunctor {
  struct Axis {
    int64_t input = 1;
    int64_t output = 1;
    int64_t kernel = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad = 0;
  };

  bool is_transposed = false;
  // Innermost first.
  std::array<Axis, 3> axes;
  int64_t batch = 1;
  int64_t groups = 1;
  // Channels of one group.
  int64_t group_inputs = 1;
  int64_t group_outputs = 1;
  Elements input;
  Elements weights;
  Elements output;

  CONVSERVE_HOST_DEVICE int64_t items() const {
    return batch * axes[0].output * axes[1].output * axes[2].output * groups * group_outputs;
  }

  // The input's pixel under one tap of an output's pixel, or -1 if there is none.
  CONVSERVE_HOST_DEVICE int64_t source_of(int64_t pixel, int64_t tap) const {
    int64_t source = 0;
    int64_t step = 1;
    for (const Axis& axis : axes) {
      const int64_t position = pixel % axis.output;
      const int64_t shift = (tap % axis.kernel * axis.dilation) - axis.pad;
      if (is_transposed && (position - shift) % axis.stride != 0) return -1;
      const int64_t under =
          is_transposed ? (position - shift) / axis.stride : (position * axis.stride) + shift;
      if (under < 0 || under >= axis.input) return -1;
      source += under * step;
      step *= axis.input;
      pixel /= axis.output;
      tap /= axis.kernel;
    }
    return source + (pixel * step);
  }

  CONVSERVE_HOST_DEVICE void operator()(int64_t item) const {
    const int64_t taps = axes[0].kernel * axes[1].kernel * axes[2].kernel;
    const int64_t channel = item % (groups * group_outputs);
    const int64_t first_input = channel / group_outputs * group_inputs;
    const int64_t weight_step = is_transposed ? taps * group_outputs : 1;
    double sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t pixel = source_of(item / (groups * group_outputs), tap);
      if (pixel < 0) continue;
      const int64_t from = (pixel * groups * group_inputs) + first_input;
      const int64_t weight =
          is_transposed ? (((first_input * taps) + tap) * group_outputs) + (channel % group_outputs)
                        : ((channel * taps) + tap) * group_inputs;
      float part = 0;
      for (int64_t c = 0; c < group_inputs; ++c) {
        part += input.real<float>(from + c) * weights.real<float>(weight + (c * weight_step));
      }
      sum += part;
    }
    output.set_real(item, sum);
  }
};

}  // namespace convserve::cuda
