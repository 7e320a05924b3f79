#include "runtime/banded_pass.h"

#include <algorithm>

#include "backends/feeder.h"
#include "backends/view_copies.h"
#include "base/error.h"

namespace convserve {
namespace {

using Compute = SplitStep::Compute;
// One step for each kernel that a device needs.
using DistinctSteps = std::map<Index, Compute>;

SegmentKernel compile(const Graph& graph, const Pass& pass, const Compute& step, Device& device) {
  if (!step.is_partial) {
    return compile_segment(graph, pass, pass.segments[step.segment], step.calls, device);
  }
  const Node& barrier = graph.nodes[pass.tasks[step.calls.front().task].node];
  const Op op = partial_op(barrier.op);
  std::unique_ptr<Kernel> kernel = with_context(barrier.description(), [&] {
    return device.compile(kernel_request(graph, pass, op, step.calls.front()));
  });
  const Kernel& compiled = *kernel;
  return {std::move(kernel), {&compiled}, {compiled.name()}};
}

std::vector<DistinctSteps> distinct_steps(const Schedule& schedule, const ScheduledPass& pass,
                                          const std::vector<std::string>& descriptions) {
  constexpr int64_t kMostKernelsForASegment = 1 << 12;
  std::vector<DistinctSteps> distinct(pass.devices);
  std::map<std::pair<size_t, size_t>, int64_t> counts;
  const auto is_wanted = [](const Segment& /*segment*/) { return true; };
  for_each_kind_of_compute(schedule, pass, is_wanted, [&](const Compute& step) {
    const size_t device = step.output.device;
    if (distinct[device].try_emplace(kernel_key(pass, step.calls).numbers, step).second &&
        ++counts[{device, step.segment}] > kMostKernelsForASegment) {
      fail(Code::ResourceExhausted,
           "{} has more than {} different bands at its borders; raise --device-memory-limit",
           descriptions[step.segment], kMostKernelsForASegment);
    }
  });
  return distinct;
}

std::map<Index, SegmentKernel> compile_for_device(const Graph& graph, const Pass& pass,
                                                  const DistinctSteps& steps, DeviceProgram& held) {
  std::map<Index, SegmentKernel> kernels;
  auto next = steps.begin();
  compile_each(*held.device, steps.size(), [&](size_t /*number*/) {
    const auto& [key, step] = *next++;
    const SegmentKernel& compiled = kernels[key] = compile(graph, pass, step, *held.device);
    held.kernels.append_range(compiled.parts);
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const ValueId constant = step.inputs[i].value_or(Place{}).constant;
      if (constant != kAbsent && compiled.kernel->reads(i)) held.place_constant(graph, constant);
    }
  });
  compile_each(*held.device, 1, [&](size_t /*number*/) {
    for (const Task& task : pass.tasks) {
      for (const std::optional<Placement>& input : task.inputs) {
        if (is_plain_copy(task.op) && input && pass.storage(*input).space == Space::Constant) {
          held.place_constant(graph, pass.storage(*input).index);
        }
      }
    }
  });
  return kernels;
}

// A segment's kernels may differ from band to band. For each, this gives that of its largest
// region.
std::vector<const SegmentKernel*> main_kernels(const BandedPass& banded,
                                               const std::vector<DistinctSteps>& steps) {
  std::vector<const SegmentKernel*> kernels(banded.descriptions.size());
  std::vector<int64_t> largest(kernels.size());
  for (size_t device = 0; device < steps.size(); ++device) {
    for (const auto& [key, step] : steps[device]) {
      const int64_t elements = element_count(step.output.view.shape());
      if (elements > largest[step.segment]) kernels[step.segment] = &banded.kernels[device].at(key);
      largest[step.segment] = std::max(largest[step.segment], elements);
    }
  }
  return kernels;
}

// The copy that stands for a transfer, an exchange or a barrier is shown by that name.
void rename(const Graph& graph, const PassNode& node, StepSummary& step) {
  switch (node.role) {
    case PassRole::Compute: break;
    case PassRole::Load: step.op = "Load"; break;
    case PassRole::Exchange: step.op = "Exchange"; break;
    case PassRole::Save: step.op = "Save"; break;
    case PassRole::Reduce: {
      StepSummary barrier = StepSummary::of(graph, node.value);
      barrier.kernel = step.kernel;
      step = std::move(barrier);
    }
  }
}

}  // namespace

const Kernel& BandedPass::kernel_for(const Schedule& schedule, const ScheduledPass& pass,
                                     const Compute& step, Device& device,
                                     std::vector<std::unique_ptr<Kernel>>& made) const {
  const KernelKey key = kernel_key(pass, step.calls);
  const std::map<Index, SegmentKernel>& on_device = kernels[step.output.device];
  if (const auto planned = on_device.find(key.numbers); planned != on_device.end()) {
    const Kernel& kernel = *planned->second.kernel;
    if (key.serves_any_position) return kernel;
    made.push_back(compile(schedule.graph, pass, step, device).kernel);
    if (made.back()->scratch_bytes() <= kernel.scratch_bytes()) return *made.back();
  }
  fail(Code::Internal, "{} has a region that was not planned", descriptions[step.segment]);
}

std::unique_ptr<BandedPass> compile_banded(const Schedule& schedule, const ScheduledPass& pass,
                                           Plan& plan, std::span<DeviceProgram> held) {
  const Graph& graph = schedule.graph;
  auto banded = std::make_unique<BandedPass>();
  for (const Segment& segment : pass.segments) {
    banded->descriptions.push_back(graph.nodes[segment.tasks_in(pass).back().node].description());
  }
  const std::vector<DistinctSteps> steps = distinct_steps(schedule, pass, banded->descriptions);
  for (size_t d = 0; d < held.size(); ++d) {
    banded->kernels.push_back(compile_for_device(graph, pass, steps[d], held[d]));
  }
  const std::vector<const SegmentKernel*> shown = main_kernels(*banded, steps);
  banded->first_steps.resize(pass.segments.size());
  for (const PassNode& node : pass.nodes) {
    for (const size_t segment : node.segments) {
      banded->first_steps[segment] = plan.steps.size();
      add_steps(graph, pass, pass.segments[segment], shown[segment], plan);
    }
    rename(graph, node, plan.steps.back());
  }
  return banded;
}

}  // namespace convserve
