#pragma once

#include "sharding/tiles.h"

namespace convserve {

// Consecutive tasks of a schedule, after which all threads meet: one task, which they compute
// together, or several that are cut into tiles.
struct Segment {
  size_t first_task = 0;
  size_t task_count = 1;
  std::optional<Tiling> tiling;

  std::span<const Task> tasks_in(const Schedule& schedule) const {
    return std::span(schedule.tasks).subspan(first_task, task_count);
  }
};

std::vector<Segment> untiled_segments(const Schedule& schedule);

// Tiles the chains of tasks for which tile_cost.h expects that to save time.
std::vector<Segment> choose_segments(const Graph& graph, const Schedule& schedule,
                                     const Device& device);

}  // namespace convserve
