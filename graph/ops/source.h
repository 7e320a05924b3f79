#pragma once

#include "graph/ops/rules.h"

// Operators that read no tensor's elements when the model runs.

namespace convserve {

struct Input {
  static constexpr std::string_view kName = "Input";
  size_t index = 0;
};

struct Constant {
  static constexpr std::string_view kName = "Constant";
  Tensor value;

  TensorType resolve(const Arguments& /*inputs*/) const { return value.type(); }
};

struct ShapeOf {
  static constexpr std::string_view kName = "Shape";
  int64_t start = 0;
  int64_t end = INT64_MAX;
  Tensor sizes;

  TensorType resolve(const Arguments& inputs);
  Constant lowered() const { return {sizes}; }
};

// Inputs: start, limit, step.
struct Range {
  static constexpr std::string_view kName = "Range";
  static constexpr size_t kDataInputs = 0;
  Tensor values;

  TensorType resolve(const Arguments& inputs);
  Constant lowered() const { return {values}; }
};

}  // namespace convserve
