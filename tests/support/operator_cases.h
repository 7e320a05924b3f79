#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tests/support/models.h"

namespace convserve::test {

struct OperatorCase {
  std::string name;
  ModelText model;
  // The first output, worked out from the operator's definition. It checks the reference too.
  std::optional<Tensor> expected;
};

// The one table, which every back end runs.
const std::vector<OperatorCase>& operator_cases();
// Models whose last steps the host computes.
const std::vector<OperatorCase>& tail_cases();

}  // namespace convserve::test
