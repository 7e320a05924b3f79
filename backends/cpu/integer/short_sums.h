#pragma once

#include "backends/cpu/simd/integer_microkernels.h"

namespace convserve::cpu {

// Fills in the step that leads a short sum, from the kShortSumSteps steps of weights after it, and
// takes what it adds off each lane's entry in `undoing`.
void centre_short_sum(std::byte* lead, int64_t lanes, int32_t* undoing);

}  // namespace convserve::cpu
