#pragma once

#include "graph/ops/rules.h"
#include "graph/ops/window.h"

namespace convserve {

struct Pool {
  enum class Kind : uint8_t { Max, Average };
  Kind kind = Kind::Max;
  Window window;
  bool ceil_mode = false;
  // The declared pads count towards an average; ceil_mode's overhang never does.
  bool count_include_pad = false;

  std::string_view name() const { return kind == Kind::Max ? "MaxPool" : "AveragePool"; }
  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const {
    return window.footprint(query.output, query.input_shape);
  }
  Shift shift(const ShiftQuery& query) const {
    return query.input_axis < 2 ? 0 : window.shift(query.input_axis - 2);
  }
};

}  // namespace convserve
