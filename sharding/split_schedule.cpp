#include "sharding/split_schedule.h"

#include <algorithm>
#include <bit>
#include <expected>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "graph/rewrites/rewrites.h"
#include "sharding/memory_plan.h"
#include "sharding/passes.h"

namespace convserve {
namespace {

using Role = PassNode::Role;

// These bound the time that planning takes.
constexpr int64_t kMostBandsTimesNodes = 1 << 21;
constexpr size_t kMostPanels = 1 << 10;
// Panels so narrow that they repeat more than this are not worth the wait.
constexpr double kMostRepetition = 4;

// The least that a pass was found to need.
struct Shortfall {
  int64_t bytes = INT64_MAX;
  std::string cause;
};

int64_t total_columns(const PassNode& node) {
  return std::ranges::fold_left(node.columns, int64_t{0},
                                [](int64_t sum, Interval columns) { return sum + columns.size(); });
}

// Cells that the strips cover, over those that there are.
double repetition(const Pass& pass) {
  double covered = 0;
  double whole = 0;
  for (const PassNode& node : pass.nodes) {
    if (node.role != Role::Compute) continue;
    const auto bytes = static_cast<double>(node.type.bytes());
    whole += bytes;
    covered += bytes * static_cast<double>(total_columns(node)) / static_cast<double>(node.width());
  }
  return whole > 0 ? covered / whole : 1;
}

class PassFitter {
 public:
  PassFitter(const Graph& graph, const Device& device, const SplitBudget& budget)
      : graph_(graph), device_(device), budget_(budget) {}

  // Takes the tallest good band that fits, and only then narrower panels.
  std::expected<ScheduledPass, Shortfall> fit(const Pass& pass, size_t most_panels) {
    int64_t widest = 1;
    for (const PassNode& node : pass.nodes) widest = std::max(widest, node.width());
    for (size_t panels = 1; panels <= most_panels && std::cmp_less_equal(panels, widest);) {
      ScheduledPass candidate{cut_into_strips(graph_, pass, panels, budget_.devices)};
      if (panels > 1 && repetition(candidate) > kMostRepetition) break;
      const int64_t bytes = choose_band(candidate);
      if (bytes <= budget_.most_bytes) {
        candidate.last_reader = candidate.last_readers();
        return candidate;
      }
      // Half as wide is at best half as large. The narrowest is tried too, for the message.
      const auto times =
          static_cast<size_t>(ceil_divide(bytes, std::max<int64_t>(budget_.most_bytes, 1)));
      const size_t narrowest = std::min(most_panels, std::bit_floor<size_t>(widest));
      panels = std::max(2 * panels,
                        std::min(panels * std::bit_ceil(std::min(times, kMostPanels)), narrowest));
    }
    return std::unexpected(least_);
  }

 private:
  // The fewest rows that give every 3x3 convolution whole tiles, short of very wide dilations.
  double rows_for_tiles(const Pass& pass, const Pace& pace) const {
    constexpr int64_t kMostForDilations = 64;
    const int64_t tile = device_.traits().tile_rows;
    auto rows = static_cast<double>(pace.period);
    for (size_t n = 0; n < pass.nodes.size() && tile > 1; ++n) {
      const Conv* conv = graph_.op<Conv>(pass.nodes[n].value);
      if (pass.nodes[n].role == Role::Compute && conv != nullptr && pace.rates[n] > 0 &&
          conv->window.kernel == Shape{3, 3} && conv->window.strides == Shape{1, 1}) {
        rows =
            std::max(rows, static_cast<double>(tile * conv->window.dilations[0]) / pace.rates[n]);
      }
    }
    return std::min(rows, static_cast<double>(std::max(tile * pace.period, kMostForDilations)));
  }

  // What is transferred comes in smaller bands, so that a turn has several to overlap.
  int64_t best_bytes(const PassNode& node) const {
    const DeviceTraits& traits = device_.traits();
    return traits.band_bytes /
           (node.is_transfer() && !traits.shares_host_memory ? kMostBandsInATurn : 1);
  }

  // The most rows for which a band stays in the cache, and no step takes long.
  double best_rows(const Pass& pass, const Pace& pace) const {
    auto rows = static_cast<double>(pace.length);
    const double fewest = rows_for_tiles(pass, pace);
    for (size_t n = 0; n < pass.nodes.size(); ++n) {
      const PassNode& node = pass.nodes[n];
      if (node.role == Role::Exchange || pace.rates[n] == 0) continue;
      const int64_t columns = std::ranges::max(node.columns, {}, &Interval::size).size();
      const double share = pace.rates[n] / static_cast<double>(node.height()) *
                           static_cast<double>(columns) / static_cast<double>(node.width());
      const double seconds = share * device_.traits().speed.seconds_for(graph_, node.value);
      const double bytes = share * static_cast<double>(node.type.bytes());
      const double cached = std::max(static_cast<double>(best_bytes(node)) / bytes, fewest);
      rows = std::min({rows, cached, kLongestStepSeconds / seconds});
    }
    return rows;
  }

  // From the best down. Multiples of the period make the kernels' shapes repeat.
  std::vector<int64_t> band_heights(const Pass& pass) const {
    const Pace pace(graph_, pass);
    const int64_t least =
        ceil_divide(pace.length, ceil_divide(kMostBandsTimesNodes, std::ssize(pass.nodes) + 1));
    const double best = std::max(best_rows(pass, pace), static_cast<double>(least));
    int64_t rows = pace.period;
    const bool takes_all = best >= static_cast<double>(pace.length);
    while (takes_all ? rows < pace.length : 2 * static_cast<double>(rows) <= best) rows *= 2;
    while (!takes_all && static_cast<double>(rows) > best) rows /= 2;
    std::vector<int64_t> heights = {std::max(rows, least)};
    while (heights.back() / 2 >= least) heights.push_back(heights.back() / 2);
    return heights;
  }

  // Leaves the pass with the band that it chose, and returns the bytes needed. If those are too
  // many, nothing fits. Walking all of the thinnest bands is slow, so it is put off as long as can
  // be.
  int64_t choose_band(ScheduledPass& pass) {
    const std::vector<int64_t> heights = band_heights(pass);
    const int64_t thinnest = measure(pass, heights.back(), true);
    int64_t bytes = thinnest;
    for (const int64_t room : {budget_.preferred_bytes, budget_.most_bytes}) {
      for (size_t i = 0; thinnest <= room && i < heights.size(); ++i) {
        const int64_t at_first = measure(pass, heights[i], true);
        if (at_first > room) continue;
        bytes = measure(pass, heights[i], false);
        if (bytes <= room) return bytes;
        // A row buffer that grows on the way down does so whatever the band.
        if (bytes - at_first > budget_.most_bytes) return bytes;
      }
    }
    return bytes;
  }

  int64_t measure(ScheduledPass& pass, int64_t rows, bool is_brief) {
    pass.band_rows = rows;
    pass.survey = survey_bands(graph_, pass, rows, is_brief);
    pass.row_buffers.clear();
    for (size_t device = 0; device < pass.devices; ++device) {
      pass.row_buffers.push_back(plan_row_buffers(graph_, pass, pass.survey, device));
    }
    const RowBufferPlan& fullest =
        *std::ranges::max_element(pass.row_buffers, {}, &RowBufferPlan::bytes);
    if (fullest.bytes > budget_.most_bytes && fullest.bytes < least_.bytes) {
      least_ = {fullest.bytes, describe(pass, fullest)};
    }
    return fullest.bytes;
  }

  std::string describe(const ScheduledPass& pass, const RowBufferPlan& plan) const {
    const PassNode& node = pass.nodes[plan.largest];
    const int64_t rows = pass.survey.rows[plan.largest].held;
    const std::vector<size_t> readers = pass.last_readers();
    size_t reader = readers[plan.largest];
    if (pass.nodes[reader].role == Role::Exchange) reader = readers[reader];
    return text("{} ({}) takes {}, since {} {}", graph_.nodes[node.value].description(),
                format_type(node.type), format_bytes(plan.largest_bytes),
                graph_.nodes[pass.nodes[reader].value].description(),
                rows == node.height() ? "cannot be split into bands"
                                      : text("needs {} of its rows at once", rows));
  }

  const Graph& graph_;
  const Device& device_;
  const SplitBudget& budget_;
  Shortfall least_;
};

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

std::expected<SplitSchedule, Shortfall> try_schedule(const Graph& graph, const Device& device,
                                                     SplitBudget budget, int64_t room_to_keep) {
  const auto devices = static_cast<int64_t>(budget.devices);
  Passes cut = cut_into_passes(graph, device.traits().speed, room_to_keep / 2 * devices);
  if (auto shortfall = oversized_statistic(graph, cut.stores, budget.most_bytes)) {
    return std::unexpected(*shortfall);
  }
  choose_layouts(graph, device, cut);
  SplitSchedule schedule{.graph = graph, .stores = std::move(cut.stores)};
  schedule.kept_bytes = keep_stores(graph, schedule.stores, budget.devices, room_to_keep);
  budget.preferred_bytes -= schedule.kept_bytes;
  // Keeping is worth neither the headroom nor repeated work.
  const bool keeps = schedule.kept_bytes > 0;
  if (keeps) budget.most_bytes = budget.preferred_bytes;
  for (const Pass& pass : cut.passes) {
    auto fitted = PassFitter(graph, device, budget).fit(pass, keeps ? 1 : kMostPanels);
    if (!fitted) return std::unexpected(fitted.error());
    schedule.passes.push_back(std::move(*fitted));
  }
  return schedule;
}

int64_t halo_columns(const Pass& pass, const PassNode& exchange) {
  const PassNode& owner = pass.nodes[exchange.reads[0].node.value_or(0)];
  int64_t columns = total_columns(exchange);
  for (size_t strip = 0; strip < owner.columns.size(); ++strip) {
    columns -= overlap(exchange.columns[strip], owner.columns[strip]).size();
  }
  return columns;
}

}  // namespace

int64_t SplitSchedule::arena_bytes(size_t device) const {
  int64_t most = 0;
  for (const ScheduledPass& pass : passes) most = std::max(most, pass.row_buffers[device].bytes);
  return kept_bytes + most;
}

SplitTotals SplitSchedule::totals() const {
  SplitTotals totals;
  for (size_t p = 0; p < passes.size(); ++p) {
    const Pace pace(graph, passes[p]);
    for (size_t n = 0; n < passes[p].nodes.size(); ++n) {
      const PassNode& node = passes[p].nodes[n];
      const int64_t rows = pace.needed[n].size();
      if (node.role == Role::Exchange) {
        totals.halo_bytes += halo_columns(passes[p], node) * rows * node.cell_bytes();
      } else if (node.role == Role::Compute) {
        const double share = static_cast<double>(rows * total_columns(node)) /
                             static_cast<double>(node.height() * node.width());
        totals.multiply_adds += share * multiply_adds(graph, node.value);
      }
    }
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

SplitSchedule schedule_split(Graph graph, const Device& device, const SplitBudget& budget) {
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
       "smaller input "
       "or raise --device-memory-limit",
       format_bytes(schedule.error().bytes + budget.other_bytes), device.name(),
       format_bytes(device.memory().limit()), schedule.error().cause);
}

}  // namespace convserve
