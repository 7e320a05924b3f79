#pragma once

#include <variant>

#include "runtime/banded_pass.h"
#include "runtime/whole_pass.h"

namespace convserve {

// What a Run follows: a schedule, with kernels for the segments of each of its passes.
struct Program {
  // If it is one whole pass, only its stores are left.
  Schedule schedule;
  ScheduleTotals totals;
  std::vector<std::variant<std::unique_ptr<WholePass>, std::unique_ptr<BandedPass>>> passes;
  // For each pass, an estimate of its share of the time.
  std::vector<double> pass_shares;
  std::vector<DeviceProgram> devices;
};

// `outline` is the Plan::outline() of the schedule's graph.
Plan compile_plan(Schedule schedule, Plan outline, const std::vector<Device*>& devices);

}  // namespace convserve
