#pragma once

#include "graph/geometry/size_trials.h"

namespace convserve {

// For a node that runs in every trial: how it holds the exported size in a way that cannot be
// rewritten, or seems to. Empty if it does not.
std::string_view baked_size_in(const Graph& graph, const SizeTrials& trials, ValueId id);

// TensorFlow's "same" padding is exported as the uneven pads that one size needs. This makes such a
// window run only on sizes that leave the same remainder by its stride.
void require_exported_remainders(Graph& graph, const SizeTrials& trials);

}  // namespace convserve
