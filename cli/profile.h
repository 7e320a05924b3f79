#pragma once

#include <memory>
#include <vector>

#include "runtime/plan.h"

namespace convserve {

// Each step's median time in seconds on random input, over about a second of runs, or one run if
// that takes longer. A split plan's steps are summed over its bands.
std::vector<double> profile(const std::shared_ptr<const Plan>& plan);

}  // namespace convserve
