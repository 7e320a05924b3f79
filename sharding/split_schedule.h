#pragma once

#include <vector>

#include "backends/device.h"
#include "sharding/row_buffers.h"

namespace convserve {

// No step should take longer, so that a run can soon give way or stop.
constexpr double kLongestStepSeconds = 0.1;
// For a device with memory of its own, which transfers one band while it computes another.
constexpr int64_t kMostBandsInATurn = 8;

struct ScheduledPass : Pass {
  int64_t band_rows = 1;
  Survey survey;
  // For each device.
  std::vector<RowBufferPlan> row_buffers;
  std::vector<size_t> last_reader;
};

struct SplitTotals {
  // With the overlaps of panels and what is computed again.
  double multiply_adds = 0;
  int64_t halo_bytes = 0;
  // Written in all, and the most on disk at once.
  int64_t spill_bytes = 0;
  int64_t peak_spill_bytes = 0;
};

// For a graph that is too large to run whole: which box of which tensor is computed on which
// device, and when. It is made of integers alone, and holds no memory and no kernels.
struct SplitSchedule {
  Graph graph;
  std::vector<ScheduledPass> passes;
  std::vector<Store> stores;
  // Each arena starts with the kept tensors, and goes on with the current pass's row buffers.
  int64_t kept_bytes = 0;

  int64_t arena_bytes(size_t device) const;
  SplitTotals totals() const;
};

struct SplitBudget {
  size_t devices = 1;
  // For each device's arena: what to stay within, and what may be used if nothing less will do.
  int64_t preferred_bytes = 0;
  int64_t most_bytes = 0;
  // What the device holds besides, which only messages use.
  int64_t other_bytes = 0;
};

// `graph` is specialised and fused, and `device` stands for all of them. If nothing fits, throws
// ResourceExhausted with the node and the bytes needed.
SplitSchedule schedule_split(Graph graph, const Device& device, const SplitBudget& budget);

}  // namespace convserve
