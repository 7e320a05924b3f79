#pragma once

#include "graph/ops/rules.h"

// Operators that only change how elements are addressed.

namespace convserve {

struct Identity {
  static constexpr std::string_view kName = "Identity";

  static TensorType resolve(const Arguments& inputs) { return inputs.type(0); }
  static Box footprint(const FootprintQuery& query) { return query.output; }
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

// Inputs: x, the new shape.
struct Reshape {
  static constexpr std::string_view kName = "Reshape";
  static constexpr size_t kDataInputs = 1;
  // A zero in the new shape means zero, not "as in the input".
  bool allow_zero = false;

  TensorType resolve(const Arguments& inputs) const;
  static Box footprint(const FootprintQuery& query);
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

struct Flatten {
  static constexpr std::string_view kName = "Flatten";
  int64_t axis = 1;

  TensorType resolve(const Arguments& inputs) const;
  static Reshape lowered() { return {}; }
};

// Inputs: x, and perhaps the axes.
struct Squeeze {
  static constexpr std::string_view kName = "Squeeze";
  static constexpr size_t kDataInputs = 1;

  static TensorType resolve(const Arguments& inputs);
  static Reshape lowered() { return {}; }
};

// Inputs: x, the axes.
struct Unsqueeze {
  static constexpr std::string_view kName = "Unsqueeze";
  static constexpr size_t kDataInputs = 1;

  static TensorType resolve(const Arguments& inputs);
  static Reshape lowered() { return {}; }
};

struct Transpose {
  static constexpr std::string_view kName = "Transpose";
  // The input axis of each output axis; empty reverses them.
  std::vector<int64_t> permutation;

  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

// Inputs: x, starts, ends, and perhaps axes and steps.
struct Slice {
  static constexpr std::string_view kName = "Slice";
  static constexpr size_t kDataInputs = 1;
  // Set by resolve(), for each axis.
  Index starts;
  Index steps;

  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  Shift shift(const ShiftQuery& query) const {
    return steps[query.input_axis] > 0 ? starts[query.input_axis] : Shift();
  }
};

// One output of ONNX's Split. Inputs: x, and perhaps the parts' sizes.
struct SplitPart {
  static constexpr std::string_view kName = "Split";
  static constexpr size_t kDataInputs = 1;
  int64_t axis = 0;
  int64_t part = 0;
  int64_t parts = 1;
  Slice slice;

  TensorType resolve(const Arguments& inputs);
  Slice lowered() const { return slice; }
};

// Inputs: x, the shape to broadcast against.
struct Expand {
  static constexpr std::string_view kName = "Expand";
  static constexpr size_t kDataInputs = 1;

  static TensorType resolve(const Arguments& inputs);
  static Box footprint(const FootprintQuery& query) { return broadcast_footprint(query); }
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

}  // namespace convserve
