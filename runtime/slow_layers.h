#pragma once

#include <string_view>

#include "runtime/plan.h"

namespace convserve {

// Logs the convolutions of a new plan that no engine of cuDNN's took.
void warn_of_slow_layers(std::string_view model, const Plan& plan);

}  // namespace convserve
