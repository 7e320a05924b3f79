#pragma once

#include "sharding/pass.h"

namespace convserve {

// Gives each node its columns, and adds an Exchange wherever a strip reads others than it owns.
Pass cut_into_strips(Pass pass, size_t panels, size_t devices);

// A kept tensor's columns on one device.
Interval kept_columns(const Graph& graph, const Store& store, size_t device, size_t devices);

}  // namespace convserve
