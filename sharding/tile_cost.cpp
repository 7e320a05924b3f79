#include "sharding/tile_cost.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace convserve {
namespace {

// These were fitted on two cores of a Zen 3, both when they shared a third-level cache and when
// they did not. A byte that goes through shared memory costs this, beyond one that stays in a core:
constexpr double kSecondsForASharedByte = 0.08e-9;
// A larger tensor does not stay in the third-level cache either, and its bytes cost twice as much.
constexpr double kMostBytesInTheSharedCache = 4 << 20;
// A byte that each tile reads again or moves, while arithmetic hides part of that.
constexpr double kSecondsForACachedByte = 0.01e-9;
constexpr double kSecondsForACall = 1.5e-6;
// The rest is for the filters, and for the rows that are on their way in and out.
constexpr double kShareOfTheCache = 0.6;
// Larger tiles gained nothing on a Zen 5, which has twice the cache.
constexpr double kMostCachedBytes = 400 << 10;
// For each panel. It bounds the size of a plan, since panels of one shape share their tiles.
constexpr int64_t kMostTiles = 512;
// A panel's columns. They are a multiple of every microkernel's pixels.
constexpr std::array kPanelWidths = {48, 96, 192, 384};

double seconds_saved(const ChainOutline& chain, const CoreTraits& cores, int64_t unit,
                     int64_t count, double panels) {
  const auto threads = static_cast<double>(cores.threads);
  const double cache =
      std::min(static_cast<double>(cores.cache_bytes) * kShareOfTheCache, kMostCachedBytes);
  const double images = static_cast<double>(chain.images) * panels;
  const double share = 1 / static_cast<double>(count);
  const double tiles = images / share;

  double plain = 0;
  double work = 0;
  double lead_in = 0;
  double read_again = 0;
  double calls = 0;
  for (const ChainOutline::Step& step : chain.steps) {
    // A region of few pixels leaves a register block part empty, and waits for its filters.
    const bool is_short = chain.axis == TileAxis::Rows && step.weight_bytes > 0;
    const double seconds = step.seconds / cores.relative_speed;
    plain += seconds;
    const double width = step.pixels / panels;
    const double own_calls = panels > 1 && step.meets_whole_rows ? share * step.length : 1;
    const double repeated = (panels > 1 ? step.column_halo / width : 0) +
                            (chain.is_banded ? step.lead_in / step.length : 0);
    work +=
        seconds * (1 + repeated + (is_short ? 2 * own_calls / (share * step.length * width) : 0));
    calls += own_calls;
    lead_in += seconds * step.lead_in / step.length / images;
    read_again += step.shared_bytes + (chain.axis == TileAxis::Rows ? step.weight_bytes : 0);
  }
  double held = 0;
  double passed = 0;
  for (const ChainOutline::Buffer& buffer : chain.buffers) {
    const double halo_bytes = buffer.bytes / images * buffer.halo / buffer.length;
    held += (buffer.bytes / images * share) + halo_bytes;
    read_again += halo_bytes;
    // One thread's small tensor stays in its cache anyway.
    if (threads > 1 || buffer.bytes > cache / 2) passed += buffer.bytes;
    if (buffer.bytes > kMostBytesInTheSharedCache) passed += buffer.bytes;
  }
  // What does not fit is still one thread's own, and is found in the next cache.
  const double cached = std::max(std::min(cache / held, 1.0), held < 8 * cache ? 0.4 : 0);

  const auto steps = static_cast<double>(chain.steps.size());
  const double apart = ((plain + (passed * cached * kSecondsForASharedByte)) / threads) +
                       (threads > 1 ? (steps - 1) * cores.meeting_seconds : 0);
  const double tile =
      (work / tiles) + (calls * kSecondsForACall) + (read_again * kSecondsForACachedByte);
  if (threads == 1) return apart - (tiles * tile);
  // The busiest thread has a whole number of tiles and of units. Threads never run equally fast, so
  // it also waits for part of a tile.
  const double units = chain.steps.front().length / static_cast<double>(unit);
  const double each = images * units / threads;
  const double by_units = (each + std::abs(each - std::round(each))) / units / share;
  const double rounds = std::max(std::ceil(tiles / threads), by_units) + 0.05;
  return apart - ((rounds * tile) + lead_in);
}

}  // namespace

TileChoice choose_tiles(const ChainOutline& chain, const CoreTraits& cores) {
  const ChainOutline::Step& last = chain.steps.front();
  const int64_t unit = chain.axis == TileAxis::Rows ? last.grain : cores.channel_block;
  const int64_t units = static_cast<int64_t>(last.length) / unit;
  TileChoice best;
  const auto consider = [&](int64_t count, int64_t width) {
    if (count < 1 || count > std::min(units, kMostTiles)) return;
    const double panels = std::ceil(last.pixels / static_cast<double>(width));
    const double saved = seconds_saved(chain, cores, unit, count, panels);
    if (saved <= best.seconds_saved) return;
    best = {{chain.axis, last.length / static_cast<double>(count), unit, width}, saved};
  };
  for (int64_t each = 1; each * cores.threads <= units; each += std::max<int64_t>(each / 3, 1)) {
    consider(each * cores.threads, INT64_MAX);
  }
  consider(units, INT64_MAX);
  // A batch may have images enough for the threads.
  for (int64_t count = 1; count < cores.threads && chain.images > 1; count *= 2) {
    consider(count, INT64_MAX);
  }
  for (const int width : kPanelWidths) {
    if (!chain.can_have_panels || 2 * width > last.pixels) break;
    for (int64_t rows = 1; rows <= std::min<int64_t>(units, 16); rows *= 2) {
      consider(ceil_divide(units, rows), width);
    }
  }
  return best;
}

}  // namespace convserve
