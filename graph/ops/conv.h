#pragma once

#include "graph/ops/elementwise.h"
#include "graph/ops/rules.h"
#include "graph/ops/window.h"

namespace convserve {

// Takes the kernel's size from the weights, and refuses attributes that do not match them.
void fit_window_to_weights(const Shape& weights, int64_t group, Window& window);

// Inputs: x [N, C, ...], weights [M, C / group, ...], and perhaps bias [M].
struct Conv {
  static constexpr std::string_view kName = "Conv";
  Window window;
  int64_t group = 1;
  Epilogue epilogue;

  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  Shift shift(const ShiftQuery& query) const;
  // "dense", "grouped" or "depthwise".
  std::string_view class_for(int64_t input_channels) const;
};

// Inputs: x [N, C, ...], weights [C, M / group, ...], and perhaps bias [M]. The pads crop the
// output. Once resolved they account for the two lists below, and so may be negative.
struct ConvTranspose {
  static constexpr std::string_view kName = "ConvTranspose";
  Window window;
  int64_t group = 1;
  Shape output_padding;
  Shape output_shape;
  Epilogue epilogue;

  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  Shift shift(const ShiftQuery& query) const;
};

}  // namespace convserve
