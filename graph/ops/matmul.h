#pragma once

#include "graph/ops/elementwise.h"
#include "graph/ops/rules.h"

namespace convserve {

// [..., M, K] times [..., K, N], with NumPy's rules for batches and for vectors.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  // The second input is [..., N, K], as fully connected layers store their weights.
  bool transpose_b = false;
  Epilogue epilogue;
  // Set by resolve(): an input of rank 1 has no M, or no N, in the output.
  bool has_rows = true;
  bool has_columns = true;

  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  Shift shift(const ShiftQuery& query) const;

  size_t summed_axis(size_t input, const Shape& shape) const {
    return shape.size() - (input == 0 || transpose_b || shape.size() == 1 ? 1 : 2);
  }
};

}  // namespace convserve
