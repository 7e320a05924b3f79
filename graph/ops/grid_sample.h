#pragma once

#include "graph/ops/rules.h"
#include "graph/ops/sample_rule.h"

namespace convserve {

// Reads an image at the places that a grid names. Inputs: x [N, C, ...] with up to three spatial
// axes, and the grid [N, ..., axes], whose coordinates start with the last axis.
struct GridSample {
  static constexpr std::string_view kName = "GridSample";
  SampleRule rule;

  static TensorType resolve(const Arguments& inputs);
  // A coordinate can point anywhere, so all of x's rows and columns are read.
  static Box footprint(const FootprintQuery& query);
  static Shift shift(const ShiftQuery& query) { return query.input == 0 ? Shift() : 0; }
};

}  // namespace convserve
