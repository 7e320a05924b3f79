#include "runtime/whole_plan.h"

#include <algorithm>

#include "backends/feeder.h"
#include "base/error.h"
#include "runtime/tiled_kernel.h"

namespace convserve {
namespace {

using Address = WholePlan::Address;

StepSummary summarize(const Graph& graph, const Task& task) {
  if (!is_any_of<Identity>(task.op)) return StepSummary::of(graph, task.node);
  const Node& node = graph.nodes[task.node];
  const bool is_concat = is_any_of<Concat>(node.op) && task.output.view.whole != node.type.shape;
  return {.op = is_concat ? "Concat" : "Copy",
          .node = node.name,
          .output_shape = task.output.view.whole,
          .dtype = task.output.view.dtype};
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

// The share of the work that a lead-in repeats is taken from a tile in the middle.
double repeated_multiply_adds(const Graph& graph, std::span<const Task> tasks, const Tiling& tiling,
                              int threads) {
  double lead_in = 0;
  for (const Tiling::Call& call : tiling.tiles[tiling.tiles.size() / 2].lead_in.calls) {
    if (is_any_of<Identity>(tasks[call.task].op)) continue;
    const View& output = call.output.view;
    lead_in += multiply_adds(graph, tasks[call.task].node) *
               static_cast<double>(element_count(output.shape())) /
               static_cast<double>(element_count(output.whole));
  }
  const int64_t starts = std::min(int64_t{threads}, tiling.images * std::ssize(tiling.tiles));
  return lead_in * static_cast<double>(starts - 1);
}

class SegmentCompiler {
 public:
  SegmentCompiler(const Graph& graph, const Schedule& schedule, std::vector<Address> starts,
                  Device& device, Plan& plan)
      : graph_(graph),
        schedule_(schedule),
        starts_(std::move(starts)),
        device_(device),
        plan_(plan) {}

  WholePlan::Step compile(const Segment& segment) {
    const std::span<const Task> tasks = segment.tasks_in(schedule_);
    WholePlan::Step step{.description = graph_.nodes[tasks.back().node].description(),
                         .first_task = segment.first_task,
                         .task_count = segment.task_count};
    for (const Task& task : tasks) {
      plan_.steps.push_back(summarize(graph_, task));
      if (is_any_of<Identity>(task.op)) continue;
      step.seconds += device_.traits().speed.seconds_for(graph_, task.node);
    }
    if (segment.tiling) {
      compile_tiles(tasks, *segment.tiling, step);
    } else {
      compile_task(tasks.front(), step);
    }
    kernels_.push_back(step.kernel.get());
    return step;
  }

  const std::vector<const Kernel*>& kernels() const { return kernels_; }

 private:
  Address address(const Placement& placement) const {
    Address result = starts_[placement.storage];
    result.byte_offset += placement.offset * size_of(placement.view.dtype);
    return result;
  }

  std::unique_ptr<Kernel> kernel_for(const Task& task, const KernelRequest& request) const {
    return with_context(graph_.nodes[task.node].description(),
                        [&] { return device_.compile(request); });
  }

  void compile_task(const Task& task, WholePlan::Step& step) {
    step.kernel = kernel_for(task, kernel_request(graph_, schedule_, task));
    step.output = address(task.output);
    for (const std::optional<Placement>& input : task.inputs) {
      step.inputs.push_back(input ? std::optional(address(*input)) : std::nullopt);
    }
    plan_.steps.back().kernel = step.kernel->name();
  }

  void compile_tiles(std::span<const Task> tasks, const Tiling& tiling, WholePlan::Step& step) {
    const int threads = device_.traits().cores.value_or(CoreTraits{}).threads;
    auto tiled =
        std::make_unique<TiledKernel>(tasks, tiling, threads, [&](const Tiling::Call& call) {
          const Task& task = tasks[call.task];
          return kernel_for(task, kernel_request(graph_, schedule_, task, call));
        });
    step.output = starts_[tasks.back().output.storage];
    for (const size_t storage : tiled->input_storages()) step.inputs.emplace_back(starts_[storage]);
    for (size_t i = 0; i < tasks.size(); ++i) {
      plan_.steps[step.first_task + i].kernel = tiled->main_kernels()[i]->name();
    }
    plan_.tiled.push_back(
        {.first = step.first_task,
         .count = step.task_count,
         .axis = tiling.axis == TileAxis::Rows ? "rows" : "channels",
         .tiles = tiling.images * std::ssize(tiling.tiles),
         .buffer_bytes = tiled->buffer_bytes(),
         .repeated_multiply_adds = repeated_multiply_adds(graph_, tasks, tiling, threads)});
    kernels_.append_range(tiled->all_kernels());
    step.kernel = std::move(tiled);
  }

  const Graph& graph_;
  const Schedule& schedule_;
  // Of each storage.
  std::vector<Address> starts_;
  Device& device_;
  Plan& plan_;
  std::vector<const Kernel*> kernels_;
};

}  // namespace

MemoryPlan place_storages(const Schedule& schedule, const std::vector<Segment>& segments,
                          const Device& device) {
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(schedule.storages.size());
  for (const Storage& storage : schedule.storages) {
    const bool takes_room = storage.space == Space::Arena || is_staged(storage, device);
    lifetimes.push_back({takes_room ? storage.bytes : 0,
                         storage.space == Space::Input ? 0 : SIZE_MAX,
                         storage.space == Space::Output ? SIZE_MAX : 0});
  }
  for (size_t step = 0; step < segments.size(); ++step) {
    const auto touch = [&](const Placement& placement) {
      Lifetime& lifetime = lifetimes[placement.storage];
      lifetime.first_step = std::min(lifetime.first_step, step);
      lifetime.last_step = std::max(lifetime.last_step, step);
    };
    for (const Task& task : segments[step].tasks_in(schedule)) {
      touch(task.output);
      for (const std::optional<Placement>& input : task.inputs) {
        if (input) touch(*input);
      }
    }
    if (const std::optional<Tiling>& tiling = segments[step].tiling) {
      for (const Tiling::Buffer& buffer : tiling->buffers) lifetimes[buffer.storage].bytes = 0;
    }
  }
  return plan_memory(lifetimes);
}

Plan compile_whole(const Graph& graph, const Schedule& schedule,
                   const std::vector<Segment>& segments, const MemoryPlan& memory, Plan outline,
                   Device& device) {
  const auto whole = std::make_shared<WholePlan>();
  SegmentCompiler compiler(graph, schedule, locate(schedule, memory, device, *whole), device,
                           outline);
  compile_each(device, segments.size(), [&](size_t i) {
    WholePlan::Step& step = whole->steps.emplace_back(compiler.compile(segments[i]));
    place_constants(graph, step, device, whole->constants);
  });
  outline.shares.emplace_back(&device, 0, memory.bytes).count(compiler.kernels(), whole->constants);
  outline.whole = whole;
  return outline;
}

}  // namespace convserve
