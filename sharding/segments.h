#pragma once

#include <ranges>

#include "sharding/longest_step.h"
#include "sharding/tiles.h"

namespace convserve {

// Consecutive tasks of a pass, after which all threads meet: one task, which they compute together,
// or several that are cut into tiles.
struct Segment {
  size_t first_task = 0;
  size_t task_count = 1;
  std::optional<TileSize> tiles;

  auto task_numbers() const { return std::views::iota(first_task, first_task + task_count); }
  std::span<const Task> tasks_in(const TaskList& list) const {
    return std::span(list.tasks).subspan(first_task, task_count);
  }
  std::vector<TaskCall> whole_calls(const TaskList& list) const;
  // An estimate for the whole tensors, with all threads.
  double seconds(const Graph& graph, const TaskList& list, const Speed& speed) const;

  bool operator==(const Segment&) const = default;
};

std::vector<Segment> untiled_segments(const TaskList& list);

// The part of a storage's rows, and of its columns, that one band has.
struct BandShare {
  double rows = 1;
  double columns = 1;
};

// Tiles the chains of tasks for which tile_cost.h expects that to save time. A banded pass gives a
// share for each storage, and must itself check that the device can run each band's tiles.
std::vector<Segment> choose_segments(const Graph& graph, const TaskList& list, const Device& device,
                                     std::span<const BandShare> shares = {});

}  // namespace convserve
