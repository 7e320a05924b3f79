#include "sharding/band_fit.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "sharding/steps.h"
#include "sharding/strips.h"

namespace convserve {
namespace {

// These bound the time that planning takes.
constexpr int64_t kMostBandsTimesNodes = 1 << 21;
constexpr size_t kMostPanels = 1 << 10;
// Panels so narrow that they repeat more than this are not worth the wait.
constexpr double kMostRepetition = 4;

// Cells that the strips cover, over those that there are.
double repetition(const Pass& pass) {
  double covered = 0;
  double whole = 0;
  for (const PassNode& node : pass.nodes) {
    if (node.role != PassRole::Compute) continue;
    const auto bytes = static_cast<double>(node.type.bytes());
    whole += bytes;
    covered += bytes * static_cast<double>(total_columns(node)) / static_cast<double>(node.width());
  }
  return whole > 0 ? covered / whole : 1;
}

class PassFitter {
 public:
  PassFitter(const Schedule& schedule, const Device& device, const SplitBudget& budget)
      : schedule_(schedule), graph_(schedule.graph), device_(device), budget_(budget) {}

  std::expected<ScheduledPass, Shortfall> fit(const Pass& pass, size_t most_panels) {
    int64_t widest = 1;
    for (const PassNode& node : pass.nodes) widest = std::max(widest, node.width());
    for (size_t panels = 1; panels <= most_panels && std::cmp_less_equal(panels, widest);) {
      ScheduledPass candidate{cut_into_strips(pass, panels, budget_.devices)};
      if (panels > 1 && repetition(candidate) > kMostRepetition) break;
      const int64_t bytes = choose_band(candidate);
      if (bytes <= budget_.most_bytes) return candidate;
      // Half as wide is at best half as large. The narrowest is tried too, for the message.
      const auto times =
          static_cast<size_t>(ceil_divide(bytes, std::max<int64_t>(budget_.most_bytes, 1)));
      const size_t narrowest = std::min(most_panels, std::bit_floor<size_t>(widest));
      panels = std::max(2 * panels,
                        std::min(panels * std::bit_ceil(std::min(times, kMostPanels)), narrowest));
    }
    return std::unexpected(least_);
  }

  // A taller band repeats fewer rows, which makes more chains worth tiling.
  void add_tiles(const TaskList& list, ScheduledPass& best) {
    constexpr int kMostRounds = 3;
    const Pass untiled = best;
    const Pace pace(untiled);
    std::vector<Segment> tried = untiled_segments(list);
    for (int round = 0; round < kMostRounds; ++round) {
      std::vector<Segment> segments =
          choose_segments(graph_, list, device_, band_shares(untiled, pace, best.band_rows));
      if (segments == std::exchange(tried, segments)) return;
      ScheduledPass tiled{cut_into_strips(in_bands(list, std::move(segments), schedule_.stores),
                                          best.panels, best.devices)};
      if (choose_band(tiled) > budget_.preferred_bytes || tiled.band_rows < best.band_rows ||
          !has_all_kernels(schedule_, tiled, device_)) {
        return;
      }
      best = std::move(tiled);
    }
  }

 private:
  static int64_t widest_strip(const PassNode& node) {
    return std::ranges::max(node.columns, {}, &Interval::size).size();
  }

  static std::vector<BandShare> band_shares(const Pass& pass, const Pace& pace, int64_t band_rows) {
    std::vector<BandShare> shares(pass.storages.size());
    for (size_t n = 0; n < pass.nodes.size(); ++n) {
      const PassNode& node = pass.nodes[n];
      if (node.role == PassRole::Exchange) continue;
      const double rows = std::min(pace.rates[n] * static_cast<double>(band_rows),
                                   static_cast<double>(pace.needed[n].size()));
      shares[node.storage] = {
          rows / static_cast<double>(node.height()),
          static_cast<double>(widest_strip(node)) / static_cast<double>(node.width())};
    }
    return shares;
  }

  // The fewest rows that give every task a whole number of its grain, short of very wide dilations.
  double rows_for_grains(const Pass& pass, const Pace& pace) const {
    constexpr int64_t kMostForDilations = 64;
    const int64_t tile = device_.traits().tile_rows;
    auto rows = static_cast<double>(pace.period);
    for (size_t n = 0; n < pass.nodes.size(); ++n) {
      const PassNode& node = pass.nodes[n];
      for (const size_t t : node.tasks) {
        const Task& task = pass.tasks[t];
        const int64_t grain = row_grain(task, device_.traits());
        if (grain == 1 || pace.rates[n] == 0) continue;
        const double rate = pace.rates[n] * static_cast<double>(task.output.view.whole[2]) /
                            static_cast<double>(node.height());
        rows = std::max(rows, static_cast<double>(grain) / rate);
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
    const double fewest = rows_for_grains(pass, pace);
    for (size_t n = 0; n < pass.nodes.size(); ++n) {
      const PassNode& node = pass.nodes[n];
      if (node.role == PassRole::Exchange || pace.rates[n] == 0) continue;
      const double share = pace.rates[n] / static_cast<double>(node.height()) *
                           static_cast<double>(widest_strip(node)) /
                           static_cast<double>(node.width());
      const double bytes = share * static_cast<double>(node.type.bytes());
      const double cached = std::max(static_cast<double>(best_bytes(node)) / bytes, fewest);
      rows = std::min(rows, cached);
      for (const size_t segment : node.segments) {
        const double seconds = pass.segments[segment].seconds(graph_, pass, device_.traits().speed);
        if (seconds > 0) rows = std::min(rows, kLongestStepSeconds / (share * seconds));
      }
    }
    return rows;
  }

  // From the best down. Multiples of the period make the kernels' shapes repeat.
  std::vector<int64_t> band_heights(const Pass& pass) const {
    const Pace pace(pass);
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
    pass.last_reader = pass.last_readers();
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
    pass.survey = survey_bands(pass, rows, is_brief);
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
    const std::vector<size_t>& readers = pass.last_reader;
    size_t source = plan.largest;
    if (pass.nodes[readers[source]].role == PassRole::Exchange) source = readers[source];
    const PassNode& reader = pass.nodes[readers[source]];
    const auto read = std::ranges::find(reader.reads, source, &Read::node);
    const Task& task = pass.tasks[reader.tasks[read == reader.reads.end() ? 0 : read->task]];
    const ValueId cause = task.is_copy() ? reader.value : task.node;
    return text("{} ({}) takes {}, since {} {}", graph_.nodes[node.value].description(),
                format_type(node.type), format_bytes(plan.largest_bytes),
                graph_.nodes[cause].description(),
                rows == node.height() ? "cannot be split into bands"
                                      : text("needs {} of its rows at once", rows));
  }

  const Schedule& schedule_;
  const Graph& graph_;
  const Device& device_;
  const SplitBudget& budget_;
  Shortfall least_;
};

}  // namespace

std::expected<ScheduledPass, Shortfall> fit_into_bands(const Schedule& schedule,
                                                       const TaskList& list, const Device& device,
                                                       const SplitBudget& budget) {
  PassFitter fitter(schedule, device, budget);
  // Keeping tensors on the devices is not worth repeated work.
  auto fitted = fitter.fit(in_bands(list, untiled_segments(list), schedule.stores),
                           schedule.kept_bytes > 0 ? 1 : kMostPanels);
  if (fitted && budget.may_tile && device.traits().cores) fitter.add_tiles(list, *fitted);
  return fitted;
}

bool has_all_kernels(const Schedule& schedule, const ScheduledPass& pass, const Device& device) {
  const auto is_risky = [&](const Segment& segment) {
    return segment.tiles || pass.tasks[segment.first_task].is_strided;
  };
  const auto reads_nothing = [](const std::optional<Placement>& input) {
    return input && is_empty(input->view.region);
  };
  bool has_all = true;
  std::set<Index> asked;
  for_each_kind_of_compute(schedule, pass, is_risky, [&](const SplitStep::Compute& step) {
    if (!has_all || !asked.insert(kernel_key(pass, step.calls).numbers).second) return;
    const TaskCall& call = step.calls.front();
    if (const std::optional<TileSize>& size = pass.segments[step.segment].tiles) {
      has_all = cut_into_tiles(schedule.graph, pass, step.calls, *size, device).has_value();
    } else if (std::ranges::none_of(call.inputs, reads_nothing)) {
      has_all = device.takes_strides(
          kernel_request(schedule.graph, pass, pass.tasks[call.task].op, call));
    }
  });
  return has_all;
}

int64_t total_columns(const PassNode& node) {
  return std::ranges::fold_left(node.columns, int64_t{0},
                                [](int64_t sum, Interval columns) { return sum + columns.size(); });
}

}  // namespace convserve
