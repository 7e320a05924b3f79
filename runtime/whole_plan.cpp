#include "runtime/whole_plan.h"

#include <algorithm>

#include "graph/error.h"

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

// Where each storage starts.
std::vector<Address> locate(const Graph& graph, const Schedule& schedule, const MemoryPlan& memory,
                            Device& device, std::vector<Buffer>& constants) {
  std::vector<Address> starts;
  for (size_t i = 0; i < schedule.storages.size(); ++i) {
    const Storage& storage = schedule.storages[i];
    Address start{storage.space, storage.index,
                  storage.space == Space::Arena ? memory.offsets[i] : 0};
    if (storage.space == Space::Constant) {
      start.index = constants.size();
      constants.push_back(device.place_constant(*graph.constant(storage.index)));
    }
    starts.push_back(start);
  }
  return starts;
}

}  // namespace

MemoryPlan place_storages(const Schedule& schedule) {
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(schedule.storages.size());
  for (const Storage& storage : schedule.storages) {
    lifetimes.push_back({storage.space == Space::Arena ? storage.bytes : 0, SIZE_MAX, 0});
  }
  for (size_t step = 0; step < schedule.tasks.size(); ++step) {
    const auto touch = [&](const Placement& placement) {
      Lifetime& lifetime = lifetimes[placement.storage];
      lifetime.first_step = std::min(lifetime.first_step, step);
      lifetime.last_step = step;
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
  const std::vector<Address> starts = locate(graph, schedule, memory, device, whole->constants);
  const auto address = [&](const Placement& placement) {
    Address result = starts[placement.storage];
    result.byte_offset += placement.offset * size_of(placement.view.dtype);
    return result;
  };
  std::vector<const Kernel*> kernels;
  device.stream().prepare([&] {
    for (const Task& task : schedule.tasks) {
      WholePlan::Step step{.output = address(task.output),
                           .description = graph.nodes[task.node].description()};
      for (const std::optional<Placement>& input : task.inputs) {
        step.inputs.push_back(input.transform(address));
      }
      if (!is_any_of<Identity>(task.op))
        step.seconds = device.speed().seconds_for(graph, task.node);
      step.kernel = with_context(
          step.description, [&] { return device.compile(kernel_request(graph, schedule, task)); });
      outline.steps.push_back(summarize(graph, task));
      outline.steps.back().kernel = step.kernel->name();
      kernels.push_back(step.kernel.get());
      whole->steps.push_back(std::move(step));
    }
  });
  synchronize({&device});
  outline.shares.emplace_back(&device, 0, memory.bytes).count(kernels);
  outline.whole = whole;
  return outline;
}

}  // namespace convserve
