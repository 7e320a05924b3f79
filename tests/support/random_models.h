#pragma once

#include <random>

#include "tests/support/models.h"

namespace convserve::test {

// A net of up to a dozen layers of every kind that splits, and some that do not, with skip
// connections, on an input whose sizes divide by nothing in particular.
ModelText random_model(std::mt19937& engine, int64_t most_elements = 200'000);

}  // namespace convserve::test
