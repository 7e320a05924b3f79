#pragma once

#include <mutex>
#include <optional>

#include "runtime/plan.h"
#include "sharding/memory_plan.h"
#include "sharding/segments.h"

namespace convserve {

// Each operator once, on all of its tensor, on one device.
struct WholePlan {
  struct Address {
    Space space = Space::Arena;
    // Which of the run's inputs or outputs, or for a constant which node.
    size_t index = 0;
    int64_t byte_offset = 0;
  };

  // One segment.
  struct Step {
    std::unique_ptr<Kernel> kernel;
    std::vector<std::optional<Address>> inputs;
    Address output;
    std::string description;
    // An estimate.
    double seconds = 0;
    // Its tasks, in Plan::steps.
    size_t first_task = 0;
    size_t task_count = 1;
  };

  std::vector<Step> steps;
  Constants constants;
  // On a device with memory of its own: the inputs and outputs, and where each lies in the arena.
  std::vector<std::pair<Storage, int64_t>> staged;
  // For each stretch of steps that a run has taken in one turn, by its first and last. The mutex
  // guards the map alone, since only the thread that feeds the GPUs uses a recording.
  mutable std::map<std::pair<size_t, size_t>, Recording> recordings;
  mutable std::mutex recordings_mutex;

  Recording& recording_of(size_t first, size_t last) const {
    const std::scoped_lock lock(recordings_mutex);
    return recordings[{first, last}];
  }
};

// An offset in the arena for each storage; those outside it, and tiles' buffers, take no room.
MemoryPlan place_storages(const Schedule& schedule, const std::vector<Segment>& segments,
                          const Device& device);

Plan compile_whole(const Graph& graph, const Schedule& schedule,
                   const std::vector<Segment>& segments, const MemoryPlan& memory, Plan outline,
                   Device& device);

}  // namespace convserve
