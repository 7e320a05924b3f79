#pragma once

#include <expected>
#include <string>

#include "sharding/schedule.h"

namespace convserve {

// The least that a pass was found to need.
struct Shortfall {
  int64_t bytes = INT64_MAX;
  std::string cause;
};

// Takes the tallest good band that fits, and only then narrower panels. It then tiles the chains
// that gain from it in such a band, whose tensors need no row buffers, so that the band may grow.
// `schedule` has the graph and the stores.
std::expected<ScheduledPass, Shortfall> fit_into_bands(const Schedule& schedule,
                                                       const TaskList& list, const Device& device,
                                                       const SplitBudget& budget);

// Whether the device has a kernel for each band of the tasks that are tiled or strided.
bool has_all_kernels(const Schedule& schedule, const ScheduledPass& pass, const Device& device);

// Over all of a node's strips.
int64_t total_columns(const PassNode& node);

}  // namespace convserve
