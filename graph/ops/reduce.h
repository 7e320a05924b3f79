#pragma once

#include "graph/ops/rules.h"

// Operators that read whole axes to make each element.

namespace convserve {

// Inputs: x, and perhaps the axes.
struct Reduce {
  enum class Kind : uint8_t { Sum, Mean, Max, Min, Prod, L2, ArgMax, ArgMin };
  // What an empty list of axes means.
  enum class DefaultAxes : uint8_t { All, None, Spatial };
  static constexpr size_t kDataInputs = 1;
  Kind kind = Kind::Sum;
  bool keep_dims = true;
  DefaultAxes default_axes = DefaultAxes::All;
  bool select_last_index = false;
  // Makes an ArgMax give a mask for so many classes: the narrowest unsigned type that has one value
  // more, which marks a NaN.
  int64_t mask_classes = 0;
  // Set by resolve(), for each axis of the input.
  std::vector<bool> reduced;

  std::string_view name() const;
  DType index_dtype() const;
  // What an ArgMax gives in place of a NaN's position, if anything.
  std::optional<int> nan_mark() const;
  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  Shift shift(const ShiftQuery& query) const { return reduced[query.input_axis] ? Shift() : 0; }
};

// Inputs: x, scale, and perhaps bias. The last two have one value for each channel.
struct InstanceNorm {
  static constexpr std::string_view kName = "InstanceNormalization";
  float epsilon = 1e-5F;

  static TensorType resolve(const Arguments& inputs);
  static Box footprint(const FootprintQuery& query);
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

// Half of an InstanceNorm or GroupNorm. From [N, C, ...] it gives
// [2N, C, 1, ...]: each sample's means over the spatial axes, and then the variances.
struct Moments {
  static constexpr std::string_view kName = "Moments";

  // This many neighbouring channels are taken together.
  int64_t group_size = 1;

  static Box footprint(const FootprintQuery& query) { return whole_box(query.input_shape); }
  static Shift shift(const ShiftQuery& /*query*/) { return std::nullopt; }
};

// Normalises over the axes from `axis` on. Inputs: x, scale, and perhaps bias; those broadcast.
struct LayerNorm {
  static constexpr std::string_view kName = "LayerNormalization";
  int64_t axis = -1;
  float epsilon = 1e-5F;

  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

struct Softmax {
  int64_t axis = -1;
  bool logarithm = false;

  std::string_view name() const { return logarithm ? "LogSoftmax" : "Softmax"; }
  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

}  // namespace convserve
