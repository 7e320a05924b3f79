#include "runtime/whole_pass.h"

#include "backends/feeder.h"
#include "runtime/segment_kernel.h"

namespace convserve {
namespace {

using Address = WholePass::Address;

// Where each storage starts.
std::vector<Address> locate(const Schedule& schedule, size_t number, const Device& device,
                            std::vector<WholePass::Port>& ports) {
  const ScheduledPass& pass = schedule.passes[number];
  std::vector<Address> starts;
  for (size_t i = 0; i < pass.storages.size(); ++i) {
    const Storage& storage = pass.storages[i];
    const Address in_arena{Space::Arena, 0, schedule.kept_bytes + pass.memory.offsets[i]};
    if (storage.space != Space::Store) {
      starts.push_back(storage.space == Space::Arena ? in_arena
                                                     : Address{Space::Constant, storage.index});
      continue;
    }
    const Store& store = schedule.stores[storage.index];
    if (store.kind == Store::Kind::Kept) {
      starts.push_back({Space::Arena, 0, store.offset});
      continue;
    }
    const bool has_mirror = is_mirrored(schedule, storage, device);
    starts.push_back(has_mirror ? in_arena : Address{Space::Store, ports.size()});
    ports.push_back({storage.index, store.is_written_in(number),
                     has_mirror ? std::optional(in_arena.byte_offset) : std::nullopt});
  }
  return starts;
}

}  // namespace

std::unique_ptr<WholePass> compile_whole(const Schedule& schedule, size_t number, Plan& plan,
                                         DeviceProgram& held) {
  const Graph& graph = schedule.graph;
  const ScheduledPass& pass = schedule.passes[number];
  Device& device = *held.device;
  auto whole = std::make_unique<WholePass>();
  const std::vector<Address> starts = locate(schedule, number, device, whole->ports);
  const auto address = [&](const Placement& placement) {
    Address result = starts[placement.storage];
    result.byte_offset += placement.offset * size_of(placement.view.dtype);
    return result;
  };
  compile_each(device, pass.segments.size(), [&](size_t s) {
    const Segment& segment = pass.segments[s];
    const std::vector<TaskCall> calls = segment.whole_calls(pass);
    SegmentKernel compiled = compile_segment(graph, pass, segment, calls, device);
    WholePass::Step step{
        .output = address(calls.back().output),
        .description = graph.nodes[pass.tasks[calls.back().task].node].description(),
        .seconds = segment.seconds(graph, pass, device.traits().speed),
        .first_task = plan.steps.size(),
        .task_count = segment.task_count};
    for (const TaskCall& call : calls) {
      for (const std::optional<Placement>& input : call.inputs) {
        const bool is_read = input && compiled.kernel->reads(step.inputs.size());
        step.inputs.push_back(is_read ? std::optional(address(*input)) : std::nullopt);
        if (is_read && pass.storage(*input).space == Space::Constant) {
          held.place_constant(graph, pass.storage(*input).index);
        }
      }
    }
    add_steps(graph, pass, segment, &compiled, plan);
    held.kernels.append_range(compiled.parts);
    step.kernel = std::move(compiled.kernel);
    whole->steps.push_back(std::move(step));
  });
  return whole;
}

}  // namespace convserve
