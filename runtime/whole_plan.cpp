#include "runtime/whole_plan.h"

#include <algorithm>

#include "backends/feeder.h"
#include "base/error.h"

namespace convserve {
namespace {

using Address = WholePlan::Address;

StepSummary summarize(const Graph& graph, const Task& task) {
  if (!is_any_of<Identity>(task.op)) return StepSummary::of(graph, task.node);
  const Node& node = graph.nodes[task.node];
  const bool is_concat = is_any_of<Concat>(node.op) && task.output.view.whole != node.type.shape;
  return {.op = is_concat ? "Concat" : "Copy",
          .node = node.name,
          .output_shape = task.output.view.whole};
}

bool is_staged(const Storage& storage, const Device& device) {
  return !device.traits().shares_host_memory &&
         (storage.space == Space::Input || storage.space == Space::Output);
}

// Where each storage starts.
std::vector<Address> locate(const Schedule& schedule, const MemoryPlan& memory,
                            const Device& device, WholePlan& plan) {
  std::vector<Address> starts;
  for (size_t i = 0; i < schedule.storages.size(); ++i) {
    const Storage& storage = schedule.storages[i];
    if (is_staged(storage, device)) plan.staged.emplace_back(storage, memory.offsets[i]);
    const bool is_in_arena = storage.space == Space::Arena || is_staged(storage, device);
    starts.push_back(is_in_arena ? Address{Space::Arena, 0, memory.offsets[i]}
                                 : Address{storage.space, storage.index, 0});
  }
  return starts;
}

void place_constants(const Graph& graph, WholePlan::Step& step, Device& device,
                     Constants& constants) {
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    std::optional<Address>& input = step.inputs[i];
    if (!step.kernel->reads(i)) input.reset();
    if (input && input->space == Space::Constant) {
      constants[input->index] = device.place_constant(*graph.constant(input->index));
    }
  }
}

}  // namespace

MemoryPlan place_storages(const Schedule& schedule, const Device& device) {
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(schedule.storages.size());
  for (const Storage& storage : schedule.storages) {
    const bool takes_room = storage.space == Space::Arena || is_staged(storage, device);
    lifetimes.push_back({takes_room ? storage.bytes : 0,
                         storage.space == Space::Input ? 0 : SIZE_MAX,
                         storage.space == Space::Output ? SIZE_MAX : 0});
  }
  for (size_t step = 0; step < schedule.tasks.size(); ++step) {
    const auto touch = [&](const Placement& placement) {
      Lifetime& lifetime = lifetimes[placement.storage];
      lifetime.first_step = std::min(lifetime.first_step, step);
      lifetime.last_step = std::max(lifetime.last_step, step);
    };
    touch(schedule.tasks[step].output);
    for (const std::optional<Placement>& input : schedule.tasks[step].inputs) {
      if (input) touch(*input);
    }
  }
  return plan_memory(lifetimes);
}

Plan compile_whole(const Graph& graph, const Schedule& schedule, const MemoryPlan& memory,
                   Plan outline, Device& device) {
  const auto whole = std::make_shared<WholePlan>();
  const std::vector<Address> starts = locate(schedule, memory, device, *whole);
  const auto address = [&](const Placement& placement) {
    Address result = starts[placement.storage];
    result.byte_offset += placement.offset * size_of(placement.view.dtype);
    return result;
  };
  std::vector<const Kernel*> kernels;
  compile_each(device, schedule.tasks.size(), [&](size_t i) {
    const Task& task = schedule.tasks[i];
    WholePlan::Step step{.output = address(task.output),
                         .description = graph.nodes[task.node].description()};
    for (const std::optional<Placement>& input : task.inputs) {
      step.inputs.push_back(input.transform(address));
    }
    if (!is_any_of<Identity>(task.op))
      step.seconds = device.traits().speed.seconds_for(graph, task.node);
    step.kernel = with_context(
        step.description, [&] { return device.compile(kernel_request(graph, schedule, task)); });
    place_constants(graph, step, device, whole->constants);
    outline.steps.push_back(summarize(graph, task));
    outline.steps.back().kernel = step.kernel->name();
    kernels.push_back(step.kernel.get());
    whole->steps.push_back(std::move(step));
  });
  outline.shares.emplace_back(&device, 0, memory.bytes).count(kernels, whole->constants);
  outline.whole = whole;
  return outline;
}

}  // namespace convserve
