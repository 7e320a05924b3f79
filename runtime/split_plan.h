#pragma once

#include <map>

#include "runtime/plan.h"
#include "sharding/steps.h"

namespace convserve {

// A schedule, with a kernel for each shape of region that its steps have.
struct SplitPlan {
  struct OnDevice {
    std::map<Index, std::shared_ptr<Kernel>> kernels;
    Constants constants;
  };

  SplitSchedule schedule;
  SplitTotals totals;
  std::vector<OnDevice> devices;
  // For each of the graph's nodes.
  std::vector<std::string> descriptions;
  // For each pass: an estimate of its share of the time, and each node's place in Plan::steps.
  std::vector<double> pass_shares;
  std::vector<std::vector<size_t>> step_numbers;

  // One that depends on its position is compiled now. Those are cheap, and have no weights.
  std::shared_ptr<Kernel> kernel_for(const SplitStep::Compute& step, Device& device) const;
};

Plan compile_split(SplitSchedule schedule, Plan outline, const std::vector<Device*>& devices);

}  // namespace convserve
