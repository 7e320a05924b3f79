#pragma once

#include "runtime/plan.h"
#include "sharding/pass.h"

namespace convserve {

// One segment, compiled for one shape of region. Its inputs are those of all its calls, in order,
// and its output is that of the last.
struct SegmentKernel {
  std::unique_ptr<Kernel> kernel;
  // The kernel and those that it calls.
  std::vector<const Kernel*> parts;
  // For each task, the name of the kernel of its largest region.
  std::vector<std::string> names;
  // If it is tiled. The steps are counted from the segment's first, and the repeated work is what
  // regions like this one would add over the whole tensors.
  std::optional<TiledSteps> tiled;
};

SegmentKernel compile_segment(const Graph& graph, const Pass& pass, const Segment& segment,
                              std::span<const TaskCall> calls, Device& device);

// Adds the segment's tasks to what `inspect` shows. Copies and transfers may have no kernel.
void add_steps(const Graph& graph, const Pass& pass, const Segment& segment,
               const SegmentKernel* kernel, Plan& plan);

}  // namespace convserve
