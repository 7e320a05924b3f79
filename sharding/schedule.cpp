#include "sharding/schedule.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "graph/rewrites/rewrites.h"
#include "sharding/band_fit.h"
#include "sharding/layout.h"
#include "sharding/needless_copies.h"
#include "sharding/strips.h"

namespace convserve {
namespace {

// Storages that no task uses, and tiles' buffers, take no room. A mirror of a store is uploaded
// before the first segment, or downloaded after the last.
MemoryPlan place_storages(const Schedule& schedule, const Pass& pass, const Device& device) {
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(pass.storages.size());
  for (const Storage& storage : pass.storages) {
    if (!is_mirrored(schedule, storage, device)) {
      lifetimes.push_back({0, SIZE_MAX, 0});
    } else if (schedule.stores[storage.index].is_written_in(schedule.passes.size())) {
      lifetimes.push_back({storage.type.bytes(), SIZE_MAX, SIZE_MAX});
    } else {
      lifetimes.push_back({storage.type.bytes(), 0, 0});
    }
  }
  for (size_t step = 0; step < pass.segments.size(); ++step) {
    const auto touch = [&](const Placement& placement) {
      const Storage& storage = pass.storage(placement);
      Lifetime& lifetime = lifetimes[placement.storage];
      if (storage.space == Space::Arena) lifetime.bytes = storage.type.bytes();
      lifetime.first_step = std::min(lifetime.first_step, step);
      lifetime.last_step = std::max(lifetime.last_step, step);
    };
    const std::span<const Task> tasks = pass.segments[step].tasks_in(pass);
    for (const Task& task : tasks) {
      touch(task.output);
      for (const std::optional<Placement>& input : task.inputs) {
        if (input) touch(*input);
      }
    }
    const size_t result = tasks.back().output.storage;
    for (const Task& task : tasks) {
      if (task.output.storage != result) lifetimes[task.output.storage].bytes = 0;
    }
  }
  return plan_memory(lifetimes);
}

// The pass that comes after those that the schedule has so far.
ScheduledPass whole_pass(Schedule& schedule, const PassOutline& outline, const Device& device,
                         bool may_tile) {
  const Graph& graph = schedule.graph;
  ScheduledPass pass{{drop_needless_copies(graph, lay_out(graph, outline, schedule.stores, device),
                                           /*is_banded=*/false, device)}};
  pass.segments = may_tile ? choose_segments(graph, pass, device) : untiled_segments(pass);
  for (const Storage& storage : pass.storages) {
    const Shape& shape = storage.type.shape;
    if (storage.space == Space::Constant || shape.size() < 3) continue;
    pass.band_rows = std::max(pass.band_rows, shape[2]);
  }
  pass.memory = place_storages(schedule, pass, device);
  return pass;
}

std::expected<ScheduledPass, Shortfall> banded_pass(Schedule& schedule, const PassOutline& outline,
                                                    const Device& device, SplitBudget budget) {
  const Graph& graph = schedule.graph;
  const TaskList copied = lay_out(graph, outline, schedule.stores, device);
  const TaskList aliased = drop_needless_copies(graph, copied, /*is_banded=*/true, device);
  auto pass = fit_into_bands(schedule, aliased, device, budget);
  if (aliased.tasks.size() == copied.tasks.size()) return pass;
  const bool can_run = pass && has_all_kernels(schedule, *pass, device);
  if (can_run && pass->panels == 1) return pass;
  // Layers that write into one Concat hold their inputs at the same time, which can take more room.
  auto with_copies = fit_into_bands(schedule, copied, device, budget);
  const bool is_better = with_copies
                             ? can_run && pass->panels <= with_copies->panels
                             : can_run || (!pass && pass.error().bytes < with_copies.error().bytes);
  return is_better ? std::move(pass) : std::move(with_copies);
}

// Whether one band would have all of the pass's rows anyway, and its stores can be used whole.
bool is_small(const Schedule& schedule, const PassOutline& pass, const DeviceTraits& traits) {
  return std::ranges::all_of(pass.steps, [&](const PassOutline::Step& step) {
    const int64_t bytes = schedule.graph.nodes[step.value].type.bytes();
    // A GPU leaves it to the host to merge the moments of a group.
    if (step.role == PassRole::Reduce && !traits.shares_host_memory &&
        schedule.graph.op<Moments>(step.value) != nullptr) {
      return false;
    }
    if (step.role == PassRole::Compute) {
      return bytes <= traits.band_bytes &&
             traits.speed.seconds_for(schedule.graph, step.value) <= kLongestStepSeconds;
    }
    const Store::Kind kind = schedule.stores[step.store].kind;
    return kind != Store::Kind::Spilled &&
           bytes <= (kind == Store::Kind::Kept ? traits.band_bytes : kLargestUncountedStore);
  });
}

std::expected<ScheduledPass, Shortfall> fit_pass(Schedule& schedule, const PassOutline& outline,
                                                 const Device& device, const SplitBudget& budget) {
  if (budget.devices == 1 && budget.may_run_passes_whole &&
      is_small(schedule, outline, device.traits())) {
    ScheduledPass whole = whole_pass(schedule, outline.as_a_whole(), device, budget.may_tile);
    if (whole.memory.bytes <= budget.preferred_bytes) return whole;
  }
  return banded_pass(schedule, outline, device, budget);
}

// Keeps what it can on the devices, smallest first, and returns the room that takes on each.
int64_t keep_stores(const Graph& graph, std::vector<Store>& stores, size_t devices, int64_t room) {
  const auto strip_bytes = [&](const Store* store) {
    const TensorType& type = graph.nodes[store->value].type;
    const Interval rows = store->axes.rows_of(whole_box(type.shape));
    const Box strip = store->axes.box(type.shape, rows, kept_columns(graph, *store, 0, devices));
    return TensorType{type.dtype, extents(strip)}.bytes();
  };
  std::vector<Store*> candidates;
  for (Store& store : stores) {
    if (store.kind == Store::Kind::Spilled) candidates.push_back(&store);
  }
  std::ranges::stable_sort(candidates, {}, strip_bytes);
  std::vector<Store*> kept;
  std::vector<Lifetime> lifetimes;
  for (Store* store : candidates) {
    lifetimes.push_back({strip_bytes(store), store->first_pass, store->last_pass});
    if (plan_memory(lifetimes).bytes <= room) {
      kept.push_back(store);
    } else {
      lifetimes.pop_back();
    }
  }
  const MemoryPlan memory = plan_memory(lifetimes);
  for (size_t i = 0; i < kept.size(); ++i) {
    kept[i]->kind = Store::Kind::Kept;
    kept[i]->offset = memory.offsets[i];
  }
  return memory.bytes;
}

// The host sums a barrier's results in three doubles each, which must be bounded too.
std::optional<Shortfall> oversized_statistic(const Graph& graph, const std::vector<Store>& stores,
                                             int64_t most_bytes) {
  for (const Store& store : stores) {
    if (store.kind != Store::Kind::Statistic) continue;
    const Node& node = graph.nodes[store.value];
    const int64_t bytes = checked_multiply(element_count(node.type.shape), 24);
    if (bytes > most_bytes) {
      return Shortfall{bytes,
                       text("{} ({}) is summed whole", node.description(), format_type(node.type))};
    }
  }
  return std::nullopt;
}

std::expected<Schedule, Shortfall> try_schedule(const Graph& graph, const Device& device,
                                                SplitBudget budget, int64_t room_to_keep) {
  const auto devices = static_cast<int64_t>(budget.devices);
  Passes cut = cut_into_passes(graph, device.traits().speed, room_to_keep / 2 * devices);
  if (auto shortfall = oversized_statistic(graph, cut.stores, budget.most_bytes)) {
    return std::unexpected(*shortfall);
  }
  Schedule schedule{.graph = graph, .stores = std::move(cut.stores)};
  schedule.kept_bytes = keep_stores(graph, schedule.stores, budget.devices, room_to_keep);
  budget.preferred_bytes -= schedule.kept_bytes;
  // Keeping is not worth the headroom.
  if (schedule.kept_bytes > 0) budget.most_bytes = budget.preferred_bytes;
  for (const PassOutline& outline : cut.passes) {
    auto fitted = fit_pass(schedule, outline, device, budget);
    if (!fitted) return std::unexpected(fitted.error());
    schedule.passes.push_back(std::move(*fitted));
  }
  return schedule;
}

int64_t halo_columns(const Pass& pass, const PassNode& exchange) {
  const PassNode& owner = pass.nodes[exchange.reads[0].node];
  int64_t columns = total_columns(exchange);
  for (size_t strip = 0; strip < owner.columns.size(); ++strip) {
    columns -= overlap(exchange.columns[strip], owner.columns[strip]).size();
  }
  return columns;
}

void add_work(const Graph& graph, const Pass& pass, ScheduleTotals& totals) {
  if (!pass.is_banded()) {
    for (const Task& task : pass.tasks) totals.multiply_adds += multiply_adds(graph, task);
    return;
  }
  const Pace pace(pass);
  for (size_t n = 0; n < pass.nodes.size(); ++n) {
    const PassNode& node = pass.nodes[n];
    const int64_t rows = pace.needed[n].size();
    if (node.role == PassRole::Exchange) {
      totals.halo_bytes += halo_columns(pass, node) * rows * node.cell_bytes();
    }
    const double share = static_cast<double>(rows * total_columns(node)) /
                         static_cast<double>(node.height() * node.width());
    for (const size_t task : node.tasks) {
      totals.multiply_adds += share * multiply_adds(graph, pass.tasks[task]);
    }
  }
}

}  // namespace

int64_t ScheduledPass::arena_bytes(size_t device) const {
  return is_banded() ? row_buffers[device].bytes : memory.bytes;
}

bool Schedule::has_tiles() const {
  return std::ranges::any_of(
      passes, [](const Pass& pass) { return pass.segments.size() < pass.tasks.size(); });
}

int64_t Schedule::arena_bytes(size_t device) const {
  int64_t most = 0;
  for (const ScheduledPass& pass : passes) most = std::max(most, pass.arena_bytes(device));
  return kept_bytes + most;
}

ScheduleTotals Schedule::totals() const {
  ScheduleTotals totals;
  for (size_t p = 0; p < passes.size(); ++p) {
    add_work(graph, passes[p], totals);
    int64_t on_disk = 0;
    for (const Store& store : stores) {
      if (store.kind != Store::Kind::Spilled || p < store.first_pass || p > store.last_pass)
        continue;
      const int64_t bytes = graph.nodes[store.value].type.bytes();
      on_disk += bytes;
      if (p == store.first_pass) totals.spill_bytes += bytes;
    }
    totals.peak_spill_bytes = std::max(totals.peak_spill_bytes, on_disk);
  }
  return totals;
}

bool is_mirrored(const Schedule& schedule, const Storage& storage, const Device& device) {
  return !device.traits().shares_host_memory && storage.space == Space::Store &&
         schedule.stores[storage.index].kind != Store::Kind::Kept;
}

Schedule schedule_whole(Graph graph, const Device& device, bool may_tile) {
  Passes cut = as_one_pass(graph);
  Schedule schedule{.graph = std::move(graph), .stores = std::move(cut.stores)};
  schedule.passes.push_back(whole_pass(schedule, cut.passes.front(), device, may_tile));
  return schedule;
}

Schedule schedule_split(Graph graph, const Device& device, const SplitBudget& budget) {
  expose_statistics(graph);
  narrow_pools(graph);
  // A sink takes its rows from a row buffer, which a constant has only once it is copied.
  for (Port& output : graph.outputs) {
    if (graph.constant(output.value) == nullptr) continue;
    const TensorType type = graph.nodes[output.value].type;
    output.value = graph.add(Identity{}, {output.value}, output.name);
    graph.nodes[output.value].type = type;
  }
  auto schedule = try_schedule(graph, device, budget, budget.preferred_bytes / 4 * 3);
  if (!schedule) schedule = try_schedule(graph, device, budget, 0);
  if (schedule) return std::move(*schedule);
  fail(Code::ResourceExhausted,
       "this shape needs at least {} on {} even when split, but the limit is {}: {}. Send a "
       "smaller input or raise --device-memory-limit",
       format_bytes(schedule.error().bytes + budget.other_bytes), device.name(),
       format_bytes(device.memory().limit()), schedule.error().cause);
}

}  // namespace convserve
