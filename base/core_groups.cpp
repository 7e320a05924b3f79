#include "base/core_groups.h"

#include <algorithm>
#include <ranges>

namespace convserve {
namespace {

// Deals out `count` things, each to the node that then has the fewest for its size.
std::vector<int> deal(int count, const std::vector<NumaNode>& nodes) {
  std::vector<int> dealt(nodes.size());
  for (int i = 0; i < count; ++i) {
    ++dealt[std::ranges::min(std::views::iota(size_t{0}, nodes.size()), {}, [&](size_t node) {
      return dealt[node] / static_cast<double>(nodes[node].size());
    })];
  }
  return dealt;
}

void add_even_groups(int count, int threads, const std::vector<NumaNode>& nodes,
                     std::vector<CoreGroup>& groups) {
  for (int i = 0; i < count; ++i)
    groups.push_back({std::max((threads + count - 1 - i) / count, 1), nodes});
}

}  // namespace

std::vector<CoreGroup> group_cores(int threads, const std::vector<NumaNode>& nodes,
                                   std::optional<int> executors) {
  const int count = std::min(executors.value_or(1), threads);
  std::vector<CoreGroup> groups;
  // Under a quota, the system knows best which node has room.
  const bool fits_in_a_node =
      std::ranges::all_of(nodes, [&](const NumaNode& node) { return threads <= std::ssize(node); });
  if (fits_in_a_node || nodes.size() == 1) {
    add_even_groups(count, threads, nodes, groups);
  } else if (executors && count < std::ssize(nodes)) {
    add_even_groups(count, threads, {}, groups);
  } else {
    const std::vector<int> node_threads = deal(threads, nodes);
    const std::vector<int> node_groups = deal(count, nodes);
    for (size_t node = 0; node < nodes.size(); ++node) {
      add_even_groups(executors ? node_groups[node] : std::min(node_threads[node], 1),
                      node_threads[node], {nodes[node]}, groups);
    }
  }
  return groups;
}

}  // namespace convserve
