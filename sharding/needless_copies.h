#pragma once

#include "sharding/tasks.h"

namespace convserve {

// Drops each copy that the device's kernels can do without: its readers read the original, as with
// a Slice, or the original is made where the copy would go, as with a Concat.
//
// A banded pass keeps the copy of a tensor that has other readers. A Concat would otherwise hold
// all of its channels for as many rows as its longest skip connection needs.
TaskList drop_needless_copies(const Graph& graph, TaskList list, bool is_banded,
                              const Device& device);

}  // namespace convserve
