#pragma once

#include "graph/ops/positions.h"
#include "graph/ops/rules.h"

// Operators that copy elements to new places.

namespace convserve {

struct Concat {
  static constexpr std::string_view kName = "Concat";
  int64_t axis = 0;
  // Set by resolve(): where each input starts on the axis.
  Index offsets;

  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  Shift shift(const ShiftQuery& query) const {
    return std::cmp_equal(query.input_axis, axis) ? -offsets[query.input] : 0;
  }
};

// Inputs: x, pads, and perhaps the constant value and the axes. A negative pad crops.
struct Pad {
  using Mode = PadMode;
  static constexpr std::string_view kName = "Pad";
  static constexpr size_t kDataInputs = 1;
  Mode mode = Mode::Constant;
  // Set by resolve(). The value is a scalar of the input's type.
  Index before;
  Tensor value;

  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  Shift shift(const ShiftQuery& query) const { return -before[query.input_axis]; }
  // The input position that an output position copies; none where it holds the constant.
  std::optional<int64_t> source(size_t axis, int64_t length, int64_t position) const;
};

// Inputs: x, the repeats on each axis.
struct Tile {
  static constexpr std::string_view kName = "Tile";
  static constexpr size_t kDataInputs = 1;

  static TensorType resolve(const Arguments& inputs);
  static Box footprint(const FootprintQuery& query);
  static Shift shift(const ShiftQuery& query) {
    const size_t axis = query.input_axis;
    return query.output_shape[axis] == query.input_shape[axis] ? 0 : Shift();
  }
};

struct DepthToSpace {
  static constexpr std::string_view kName = "DepthToSpace";
  int64_t block = 1;
  // ONNX's CRD mode, PyTorch's PixelShuffle: each output channel's cells are neighbours.
  bool channel_major = false;

  TensorType resolve(const Arguments& inputs) const;
  Box footprint(const FootprintQuery& query) const;
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

struct SpaceToDepth {
  static constexpr std::string_view kName = "SpaceToDepth";
  int64_t block = 1;

  TensorType resolve(const Arguments& inputs) const;
  Box footprint(const FootprintQuery& query) const;
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

// Inputs: x, indices.
struct Gather {
  static constexpr std::string_view kName = "Gather";
  int64_t axis = 0;

  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  Shift shift(const ShiftQuery& query) const {
    return query.input == 0 && std::cmp_equal(query.input_axis, axis) ? Shift() : 0;
  }
};

}  // namespace convserve
