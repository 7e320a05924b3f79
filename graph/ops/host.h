#pragma once

#include "graph/ops/source.h"

// Operators that no device runs: resolve() computes them. One that reads a request's data starts
// the graph's tail (graph/rewrites/tail.h), and any other is folded when a shape is planned.

namespace convserve {

struct HostOperator {
  static constexpr size_t kDataInputs = 0;
  Tensor result;

  Constant lowered() const { return {result}; }
};

// Inputs: boxes [N, B, 4], scores [N, classes, B], and perhaps the most boxes for each class, the
// overlap above which a box is dropped, and the score that a box must pass.
struct NonMaxSuppression : HostOperator {
  static constexpr std::string_view kName = "NonMaxSuppression";
  // A box is its centre and size, not two corners.
  bool is_centred = false;

  TensorType resolve(const Arguments& inputs);
};

struct NonZero : HostOperator {
  static constexpr std::string_view kName = "NonZero";

  TensorType resolve(const Arguments& inputs);
};

// Inputs: x, indices.
struct GatherND : HostOperator {
  static constexpr std::string_view kName = "GatherND";
  int64_t batch_axes = 0;

  TensorType resolve(const Arguments& inputs);
};

// These two replace elements. Inputs: x, indices, updates.
struct ScatterND : HostOperator {
  static constexpr std::string_view kName = "ScatterND";

  TensorType resolve(const Arguments& inputs);
};

struct ScatterElements : HostOperator {
  static constexpr std::string_view kName = "ScatterElements";
  int64_t axis = 0;

  TensorType resolve(const Arguments& inputs);
};

// Inputs: x, the axis.
struct CumSum : HostOperator {
  static constexpr std::string_view kName = "CumSum";
  bool exclusive = false;
  bool reverse = false;

  TensorType resolve(const Arguments& inputs);
};

}  // namespace convserve
