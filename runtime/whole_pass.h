#pragma once

#include <mutex>
#include <optional>

#include "runtime/plan.h"
#include "sharding/schedule.h"

namespace convserve {

// A whole pass, compiled: each segment once, on all of its tensors, on one device.
struct WholePass {
  struct Address {
    Space space = Space::Arena;
    // Which of the pass's ports, or for a constant which node.
    size_t index = 0;
    int64_t byte_offset = 0;
  };

  // A store on the host that it reads or writes.
  struct Port {
    size_t store = 0;
    bool is_written = false;
    // On a device with memory of its own: where its copy lies in the arena.
    std::optional<int64_t> mirror;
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
  std::vector<Port> ports;
  // For each stretch of steps that a run has taken in one turn, by its first and last. The mutex
  // guards the map alone, since only the thread that feeds the GPUs uses a recording.
  mutable std::map<std::pair<size_t, size_t>, Recording> recordings;
  mutable std::mutex recordings_mutex;

  Recording& recording_of(size_t first, size_t last) const {
    const std::scoped_lock lock(recordings_mutex);
    return recordings[{first, last}];
  }
};

// Adds its steps to the plan, and its kernels and constants to what the device holds.
std::unique_ptr<WholePass> compile_whole(const Schedule& schedule, size_t pass, Plan& plan,
                                         DeviceProgram& held);

}  // namespace convserve
