#pragma once

#include <map>

#include "runtime/segment_kernel.h"
#include "sharding/steps.h"

namespace convserve {

// A banded pass, compiled: a kernel for each shape of region that its segments have.
struct BandedPass {
  // For each device, by kernel_key().
  std::vector<std::map<Index, SegmentKernel>> kernels;
  // For each segment: what goes before the message of a failure, and its first task in Plan::steps.
  std::vector<std::string> descriptions;
  std::vector<size_t> first_steps;

  // One that depends on its position is compiled now, into `made`. Those are cheap, and have no
  // weights.
  const Kernel& kernel_for(const Schedule& schedule, const ScheduledPass& pass,
                           const SplitStep::Compute& step, Device& device,
                           std::vector<std::unique_ptr<Kernel>>& made) const;
};

// Adds its steps to the plan, and its kernels and constants to what the devices hold.
std::unique_ptr<BandedPass> compile_banded(const Schedule& schedule, const ScheduledPass& pass,
                                           Plan& plan, std::span<DeviceProgram> held);

}  // namespace convserve
