#pragma once

#include "sharding/whole_schedule.h"

namespace convserve {

// Drops each copy that the device's kernels can do without: its readers read the original, as with
// a Slice, or the original is made where the copy would go, as with a Concat.
void drop_needless_copies(const Graph& graph, const Device& device, Schedule& schedule);

}  // namespace convserve
