#pragma once

#include <optional>

#include "backends/device.h"

namespace convserve::cpu {

// One spatial axis of a layer, counted from the first positions of the regions. Tap t of output o
// reads input o * stride - pad + t * dilation; in a transposed layer, it is the other way round.
struct ConvAxis {
  int64_t inputs = 1;
  int64_t outputs = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
  // Between inputs.
  int64_t pitch = 0;

  // The inputs that the outputs span, padding included.
  int64_t reach() const { return ((outputs - 1) * stride) + ((taps - 1) * dilation) + 1; }
  // The i below `count` for which input i * step + offset is not padding.
  Interval inside(int64_t offset, int64_t step, int64_t count) const {
    return Interval{ceil_divide(-offset, step), ceil_divide(inputs - offset, step)}.clipped(count);
  }
  // The pairs of an output and a tap that do not read padding.
  int64_t useful_taps() const;
};

// A 1-D or 2-D Conv or ConvTranspose, or a MatMul, with constant weights, as a 2-D convolution.
struct ConvGeometry {
  static std::optional<ConvGeometry> of(const KernelRequest& request);

  int64_t images = 1;
  int64_t image_pitch = 0;
  ConvAxis rows;
  ConvAxis columns;
  int64_t channel_pitch = 1;
  bool is_transposed = false;

  int64_t groups = 1;
  // In each group.
  int64_t inputs = 1;
  int64_t outputs = 1;
  // The output channels that are computed, and the input channel at which the input starts.
  Interval channels;
  int64_t first_input = 0;

  // Read only while a kernel is being made. A filter's taps are neighbours.
  const Tensor* weights = nullptr;
  int64_t weights_input_pitch = 0;
  int64_t weights_output_pitch = 0;

  int64_t taps() const { return rows.taps * columns.taps; }
  int64_t pixels() const { return images * rows.outputs * columns.outputs; }
  // In elements of a plain loop, each of which takes about as long as 16 multiply-adds.
  int64_t work() const { return pixels() * channels.size() * (1 + (inputs * taps() / 16)); }
  // Whether each row of taps reads one stretch of memory: the input is dense and holds its padding.
  bool columns_lie_joined() const {
    return channel_pitch == 1 && columns.pitch == inputs && columns.pad == 0 &&
           columns.reach() <= columns.inputs;
  }
  int64_t filter_offset(int64_t group, int64_t output, int64_t input) const {
    return (group * inputs * outputs * taps()) + (output * weights_output_pitch) +
           (input * weights_input_pitch);
  }
  const float* filter(int64_t group, int64_t output, int64_t input) const {
    return reinterpret_cast<const float*>(weights->data()) + filter_offset(group, output, input);
  }
};

// The distance between the pixels of an output or a residual, if it is the same throughout and
// each pixel's channels are neighbours.
std::optional<int64_t> pixel_pitch(const Op& op, const View& view);

}  // namespace convserve::cpu
