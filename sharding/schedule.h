#pragma once

#include <vector>

#include "sharding/memory_plan.h"
#include "sharding/row_buffers.h"

// The scheduler. It cuts a graph into passes, and takes each through the same steps: lay_out(),
// drop_needless_copies() and choose_segments(). A pass whose tensors are too large is then fitted
// into bands. For example, a classifier on a huge image has banded passes for its early layers,
// with their chains tiled inside each band, and whole ones where its maps have become small.
namespace convserve {

// For a device with memory of its own, which transfers one band while it computes another.
constexpr int64_t kMostBandsInATurn = 8;
// A whole pass may copy a store on the host. Up to this size, no budget counts that copy.
constexpr int64_t kLargestUncountedStore = (1 << 20) - 1;

struct ScheduledPass : Pass {
  // Of its first tensor. A whole pass counts as one band, as tall as its tallest tensor.
  int64_t band_rows = 1;

  // If it is whole: an offset in the arena for each storage.
  MemoryPlan memory;

  // If it is banded.
  Survey survey;
  // For each device.
  std::vector<RowBufferPlan> row_buffers;
  std::vector<size_t> last_reader;

  int64_t arena_bytes(size_t device) const;
};

struct ScheduleTotals {
  // With the overlaps of panels and what is computed again, but not the overlaps of tiles.
  double multiply_adds = 0;
  int64_t halo_bytes = 0;
  // Written in all, and the most on disk at once.
  int64_t spill_bytes = 0;
  int64_t peak_spill_bytes = 0;
};

// Which box of which tensor is computed on which device, and when. It is made of integers alone,
// and holds no memory and no kernels.
struct Schedule {
  Graph graph;
  std::vector<ScheduledPass> passes;
  std::vector<Store> stores;
  // Each arena starts with the kept tensors, and goes on with the current pass's.
  int64_t kept_bytes = 0;

  bool is_whole() const { return passes.size() == 1 && !passes[0].is_banded(); }
  bool has_tiles() const;
  int64_t arena_bytes(size_t device) const;
  ScheduleTotals totals() const;
};

struct SplitBudget {
  size_t devices = 1;
  // For each device's arena: what to stay within, and what may be used if nothing less will do.
  int64_t preferred_bytes = 0;
  int64_t most_bytes = 0;
  // What the device holds besides, which only messages use.
  int64_t other_bytes = 0;
  bool may_tile = true;
  // Only a banded pass leaves out what no output reads.
  bool may_run_passes_whole = true;
};

// `graph` is specialised and fused. This gives one whole pass, however much memory that takes.
Schedule schedule_whole(Graph graph, const Device& device, bool may_tile = true);

// `device` stands for all of them. If nothing fits, throws ResourceExhausted with the node and the
// bytes needed.
Schedule schedule_split(Graph graph, const Device& device, const SplitBudget& budget);

// Whether a whole pass has a copy of the storage in its arena, because the device cannot reach it.
bool is_mirrored(const Schedule& schedule, const Storage& storage, const Device& device);

}  // namespace convserve
