#pragma once

#include "backends/cpu/conv/conv_geometry.h"

namespace convserve::cpu {

// The outputs along one axis that use the same taps.
struct AxisPhase {
  int64_t first_output = 0;
  int64_t output_step = 1;
  int64_t count = 0;
  // With tap number j of these, output i reads first_input + i * input_step + j * spacing.
  std::vector<int32_t> taps;
  int64_t first_input = 0;
  int64_t input_step = 1;
  int64_t spacing = 1;

  // One for all of the outputs, unless the layer is transposed.
  static std::vector<AxisPhase> along(const ConvAxis& axis, bool is_transposed);

  bool reads_padding(int64_t inputs) const;
  // The same outputs in stretches, each without the taps that would read its padding.
  std::vector<AxisPhase> without_padding(int64_t inputs) const;
};

}  // namespace convserve::cpu
