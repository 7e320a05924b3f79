#include "runtime/segment_kernel.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/tiled_kernel.h"

namespace convserve {
namespace {

double share_of_whole(const View& view) {
  return static_cast<double>(element_count(view.shape())) /
         static_cast<double>(element_count(view.whole));
}

// Each thread of the widest executor is taken to start once, on a tile in the middle of a panel.
double repeated_multiply_adds(const Graph& graph, const Pass& pass, std::span<const TaskCall> chain,
                              const CacheTiling& tiling, int threads) {
  const auto work = [&](const TaskCall& call, double share) {
    return multiply_adds(graph, pass.tasks[call.task]) * share;
  };
  std::map<size_t, double> shares;
  for (const CacheTiling::Panel& panel : tiling.panels) {
    for (const CacheTiling::Tile& tile : tiling.patterns[panel.pattern]) {
      for (const TaskCall& call : tile.own.calls) {
        shares[call.task] += share_of_whole(call.output.view) * static_cast<double>(tiling.images);
      }
    }
  }
  constexpr double kRounding = 1e-9;
  const double region = share_of_whole(chain.back().output.view);
  double repeated = 0;
  for (const TaskCall& call : chain) {
    if (shares[call.task] > region + kRounding) repeated += work(call, shares[call.task] - region);
  }
  const std::vector<CacheTiling::Tile>& tiles = tiling.patterns.front();
  const auto starts = static_cast<double>(std::min<int64_t>(threads, tiling.tile_count()) - 1);
  for (const TaskCall& call : tiles[tiles.size() / 2].lead_in.calls) {
    repeated += starts * work(call, share_of_whole(call.output.view));
  }
  return repeated / region;
}

StepSummary summarize(const Graph& graph, const Task& task) {
  if (!task.is_copy()) return StepSummary::of(graph, task.node);
  const Node& node = graph.nodes[task.node];
  const bool is_concat = is_any_of<Concat>(node.op) && task.output.view.whole != node.type.shape;
  return {.op = is_concat ? "Concat" : "Copy",
          .node = node.name,
          .output_shape = task.output.view.whole,
          .dtype = task.output.view.dtype};
}

}  // namespace

SegmentKernel compile_segment(const Graph& graph, const Pass& pass, const Segment& segment,
                              std::span<const TaskCall> calls, Device& device) {
  const auto compile = [&](const TaskCall& call, const KernelRequest& request) {
    return with_context(graph.nodes[pass.tasks[call.task].node].description(),
                        [&] { return device.compile(request); });
  };
  SegmentKernel result;
  if (!segment.tiles) {
    const TaskCall& call = calls.front();
    result.kernel = compile(call, kernel_request(graph, pass, pass.tasks[call.task].op, call));
    result.parts = {result.kernel.get()};
    result.names = {result.kernel->name()};
    return result;
  }
  const std::optional<CacheTiling> tiling =
      cut_into_tiles(graph, pass, calls, *segment.tiles, device);
  if (!tiling) fail(Code::Internal, "a segment has tiles for which there is no kernel");
  const int threads = device.traits().cores.value_or(CoreTraits{}).threads;
  auto tiled = std::make_unique<TiledKernel>(
      pass, calls, *tiling, threads,
      [&](const TaskCall& call) { return compile(call, tile_request(graph, pass, call)); });
  result.parts = tiled->all_kernels();
  result.parts.push_back(tiled.get());
  for (const Kernel* kernel : tiled->main_kernels()) result.names.push_back(kernel->name());
  result.tiled = {
      .count = segment.task_count,
      .axis = segment.tiles->axis == TileAxis::Rows ? "rows" : "channels",
      .tiles = tiling->tile_count(),
      .panels = std::ssize(tiling->panels),
      .buffer_bytes = tiled->buffer_bytes(),
      .repeated_multiply_adds = repeated_multiply_adds(graph, pass, calls, *tiling, threads)};
  result.kernel = std::move(tiled);
  return result;
}

void add_steps(const Graph& graph, const Pass& pass, const Segment& segment,
               const SegmentKernel* kernel, Plan& plan) {
  const size_t first = plan.steps.size();
  for (const Task& task : segment.tasks_in(pass)) {
    StepSummary step = summarize(graph, task);
    step.kernel = kernel != nullptr ? kernel->names[plan.steps.size() - first] : "copy";
    plan.steps.push_back(std::move(step));
  }
  if (kernel != nullptr && kernel->tiled) plan.tiled.emplace_back(*kernel->tiled).first = first;
}

}  // namespace convserve
