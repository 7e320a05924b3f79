#include <map>

#include "graph/rewrites/rewrites.h"

namespace convserve {

void nest_concats(Graph& graph) {
  // By axis and inputs, as they were given.
  std::map<std::pair<int64_t, std::vector<ValueId>>, ValueId> earlier;
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    auto* concat = std::get_if<Concat>(&node.op);
    if (concat == nullptr || node.inputs.size() < 2) continue;
    earlier.try_emplace({concat->axis, node.inputs}, id);
    const auto start = earlier.find({concat->axis, {node.inputs.begin(), node.inputs.end() - 1}});
    if (start == earlier.end()) continue;
    node.inputs = {start->second, node.inputs.back()};
    concat->offsets = {0, concat->offsets.back()};
  }
  graph.tidy();
}

}  // namespace convserve
