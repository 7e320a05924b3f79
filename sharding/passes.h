#pragma once

#include <vector>

#include "backends/device.h"
#include "sharding/pass.h"

// The steps by which a graph becomes passes, in order.
namespace convserve {

struct Passes {
  std::vector<Pass> passes;
  // The graph's inputs come first, in order.
  std::vector<Store> stores;
};

// Cuts the graph at its barriers, and wherever rows are not read in the order that they are made.
// A value that a later pass needs is stored, or computed again if that is quicker. Values up to
// `cheap_bytes` are expected to stay on the devices, and larger ones to go to disk.
Passes cut_into_passes(const Graph& graph, const Speed& speed, int64_t cheap_bytes);

// Gives each row buffer its layout, and marks what must be copied to suit the device's kernels.
void choose_layouts(const Graph& graph, const Device& device, Passes& passes);

// Gives each node its columns, and adds an Exchange wherever a strip reads others than it owns.
Pass cut_into_strips(const Graph& graph, Pass pass, size_t panels, size_t devices);

// A kept tensor's columns on one device.
Interval kept_columns(const Graph& graph, const Store& store, size_t device, size_t devices);

}  // namespace convserve
