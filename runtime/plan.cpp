#include "runtime/plan.h"

#include <algorithm>
#include <set>

#include "backends/reference/reference.h"
#include "graph/error.h"
#include "graph/text.h"
#include "runtime/memory_plan.h"

namespace convserve {
namespace {

// One for each storage; those outside the arena take no room.
std::vector<Lifetime> lifetimes(const Schedule& schedule) {
  std::vector<Lifetime> result;
  result.reserve(schedule.storages.size());
  for (const Storage& storage : schedule.storages) {
    result.push_back({storage.space == Space::Arena ? storage.bytes : 0, SIZE_MAX, 0});
  }
  for (size_t step = 0; step < schedule.tasks.size(); ++step) {
    const auto touch = [&](const Placement& placement) {
      Lifetime& lifetime = result[placement.storage];
      lifetime.first_step = std::min(lifetime.first_step, step);
      lifetime.last_step = step;
    };
    touch(schedule.tasks[step].output);
    for (const std::optional<Placement>& input : schedule.tasks[step].inputs) {
      if (input) touch(*input);
    }
  }
  return result;
}

// Before any kernel is compiled, so that an absurd size is refused at once.
void require_fit(const Graph& graph, const Schedule& schedule, int64_t arena_bytes,
                 Device& device) {
  int64_t bytes = arena_bytes;
  for (const Port& output : graph.outputs) {
    bytes = checked_add(bytes, graph.nodes[output.value].type.bytes());
  }
  if (bytes <= device.memory().limit()) return;
  const Task& largest = *std::ranges::max_element(schedule.tasks, {}, [&](const Task& task) {
    return schedule.storages[task.output.storage].bytes;
  });
  const Node& node = graph.nodes[largest.node];
  fail(Code::ResourceExhausted,
       "this shape needs {}, but {} is limited to {}; the largest tensor is {} from {}. Send a "
       "smaller input or raise --device-memory-limit",
       format_bytes(bytes), device.name(), format_bytes(device.memory().limit()),
       format_type(node.type), node.description());
}

StepSummary summarize(const Graph& graph, const Task& task) {
  const Node& node = graph.nodes[task.node];
  const bool is_copy = is_any_of<Identity>(task.op);
  const bool is_concat = is_any_of<Concat>(node.op) && task.output.view.whole != node.type.shape;
  StepSummary summary{.op = std::string(is_copy && !is_concat ? "Copy" : name_of(node.op)),
                      .node = node.name,
                      .output_shape = task.output.view.whole};
  const Epilogue* epilogue = epilogue_of(task.op);
  if (epilogue == nullptr) return summary;
  for (const EpilogueStep& step : *epilogue) {
    summary.fused.emplace_back(std::visit([](const auto& op) { return op.name(); }, step));
  }
  const Shape& input = graph.nodes[node.inputs[0]].type.shape;
  const Shape& weights = graph.nodes[node.inputs[1]].type.shape;
  const auto count = [](const Shape& shape) { return static_cast<double>(element_count(shape)); };
  if (const auto* conv = std::get_if<Conv>(&task.op))
    summary.conv_class = conv->class_for(input[1]);
  summary.multiply_adds =
      count(is_any_of<ConvTranspose>(task.op) ? input : node.type.shape) *
      count(is_any_of<MatMul>(task.op) ? Shape{input.back()}
                                       : Shape(weights.begin() + 1, weights.end()));
  return summary;
}

// Where each storage starts.
std::vector<Address> locate(const Graph& graph, const Schedule& schedule, const MemoryPlan& memory,
                            std::vector<Tensor>& constants) {
  std::vector<Address> starts;
  for (size_t i = 0; i < schedule.storages.size(); ++i) {
    const Storage& storage = schedule.storages[i];
    Address start{storage.space, storage.index,
                  storage.space == Space::Arena ? memory.offsets[i] : 0};
    if (storage.space == Space::Constant) {
      start.index = constants.size();
      constants.push_back(*graph.constant(storage.index));
    }
    starts.push_back(start);
  }
  return starts;
}

}  // namespace

Plan make_plan(const Graph& graph, const std::vector<BoundInput>& inputs, Device& device) {
  Graph resolved = specialize(graph, inputs, reference::evaluate);
  fuse_epilogues(resolved);
  const Schedule schedule = make_schedule(resolved, device);
  const MemoryPlan memory = plan_memory(lifetimes(schedule));
  require_fit(resolved, schedule, memory.bytes, device);

  Plan plan{.device = &device, .scratch_offset = memory.bytes, .arena_bytes = memory.bytes};
  for (const BoundInput& input : inputs) plan.inputs.push_back(input.type);
  for (const Port& output : resolved.outputs)
    plan.outputs.push_back(resolved.nodes[output.value].type);
  const std::vector<Address> starts = locate(resolved, schedule, memory, plan.constants);
  const auto address = [&](const Placement& placement) {
    Address result = starts[placement.storage];
    result.byte_offset += placement.offset * size_of(placement.view.dtype);
    return result;
  };

  device.activate();
  std::set<const PackedWeights*> counted = {nullptr};
  for (const Task& task : schedule.tasks) {
    Step step{.output = address(task.output), .summary = summarize(resolved, task)};
    for (const std::optional<Placement>& input : task.inputs) {
      step.inputs.push_back(input.transform(address));
    }
    step.kernel = with_context(resolved.nodes[task.node].description(), [&] {
      return device.compile(kernel_request(resolved, schedule, task));
    });
    plan.arena_bytes = std::max(plan.arena_bytes, memory.bytes + step.kernel->scratch_bytes());
    if (counted.insert(step.kernel->weights()).second) {
      plan.weight_bytes += step.kernel->weights()->bytes;
    }
    plan.steps.push_back(std::move(step));
  }
  return plan;
}

}  // namespace convserve
