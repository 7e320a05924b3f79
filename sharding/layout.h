#pragma once

#include "sharding/passes.h"
#include "sharding/tasks.h"

// The one pass that decides layouts and aliasing, for whole and banded passes alike.
namespace convserve {

// Reshapes, transposes and slices become views, in a banded pass only if they leave the rows and
// columns as they are. A copy is added wherever the device's kernel, or a store, needs a layout
// that a tensor does not have. Sets the order of each store that the pass writes.
TaskList lay_out(const Graph& graph, const PassOutline& pass, std::vector<Store>& stores,
                 const Device& device);

}  // namespace convserve
