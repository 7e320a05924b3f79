#pragma once

#include <memory>
#include <vector>

#include "io/spill_folder.h"
#include "runtime/plan.h"

namespace convserve {

// Median times on random input, over about a second of runs, or one run if that takes longer.
struct Profile {
  // A split plan's are summed over its bands.
  std::vector<double> step_seconds;
  // From inputs to outputs on the host, without waiting for the device after each step.
  double run_seconds = 0;
};

Profile profile(const std::shared_ptr<const Plan>& plan);

// A whole run's time, from its first second or two.
double extrapolate_seconds(const std::shared_ptr<const Plan>& plan,
                           const SpillFolder& spill_folder);

}  // namespace convserve
