#pragma once

#include <optional>
#include <vector>

namespace convserve {

// Processors, by their numbers.
using NumaNode = std::vector<int>;

// Some of a CPU device's threads. An executor takes its threads from one group.
struct CoreGroup {
  int threads = 1;
  // The nodes on which its executors may run. Each keeps to one for a turn, and if there is none,
  // it runs anywhere.
  std::vector<NumaNode> nodes;
};

// Shares a device's threads out among groups. There is one for each NUMA node, unless the threads
// fit in a single node. Asking for `executors` gives that many instead, but at most one for each
// thread; only if that is fewer than the nodes does a group span several.
std::vector<CoreGroup> group_cores(int threads, const std::vector<NumaNode>& nodes,
                                   std::optional<int> executors);

}  // namespace convserve
