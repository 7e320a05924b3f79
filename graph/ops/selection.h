#pragma once

#include "graph/ops/rules.h"

// Operators that choose among elements or among values.

namespace convserve {

// The positions of the best elements along an axis, best first. Ties go to the lower position, and
// NaN counts as the largest value. Inputs: x, how many.
struct TopK {
  static constexpr std::string_view kName = "TopK";
  static constexpr size_t kDataInputs = 1;
  int64_t axis = -1;
  bool largest = true;

  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  Shift shift(const ShiftQuery& query) const {
    return std::cmp_equal(query.input_axis, axis) ? Shift() : 0;
  }
};

// Inputs: x, and for each element of the output its position on the axis.
struct GatherElements {
  static constexpr std::string_view kName = "GatherElements";
  int64_t axis = 0;

  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  Shift shift(const ShiftQuery& query) const {
    return query.input == 0 && std::cmp_equal(query.input_axis, axis) ? Shift() : 0;
  }
};

// One output of ONNX's If. Inputs: its value in each branch, then the condition. Both branches lie
// in the graph until planning picks one, and only that one needs to be valid.
struct If {
  static constexpr std::string_view kName = "If";
  static constexpr size_t kDataInputs = 2;
};

}  // namespace convserve
