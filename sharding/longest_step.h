#pragma once

namespace convserve {

// No step should take longer, so that a run can soon give way or stop.
constexpr double kLongestStepSeconds = 0.1;

}  // namespace convserve
