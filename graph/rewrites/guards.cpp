#include "graph/rewrites/guards.h"

#include <map>

namespace convserve {

std::vector<size_t> find_guards(const Graph& graph, const std::function<bool(ValueId)>& is_open) {
  // The guards form a tree, in which each has a higher number than the one that it lies in.
  std::vector<size_t> parents = {0};
  std::map<std::tuple<size_t, ValueId, size_t>, size_t> branches;
  const auto common = [&](size_t a, size_t b) {
    while (a != b) a > b ? a = parents[a] : b = parents[b];
    return a;
  };
  constexpr size_t kUnread = SIZE_MAX;
  std::vector<size_t> guards(graph.nodes.size(), kUnread);
  for (const Port& output : graph.outputs) guards[output.value] = 0;
  for (ValueId id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kAbsent) continue;
      size_t guard = guards[id];
      if (is_any_of<If>(node.op) && i < If::kDataInputs && is_open(id)) {
        const auto [branch, is_new] =
            branches.try_emplace({guard, node.inputs[2], i}, parents.size());
        if (is_new) parents.push_back(guard);
        guard = branch->second;
      }
      size_t& held = guards[node.inputs[i]];
      held = held == kUnread ? guard : common(held, guard);
    }
  }
  return guards;
}

}  // namespace convserve
