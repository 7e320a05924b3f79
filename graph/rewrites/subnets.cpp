#include <algorithm>
#include <map>
#include <numeric>

#include "graph/rewrites/guards.h"
#include "graph/rewrites/tail.h"

namespace convserve {
namespace {

// Finds the groups of layers that can run as one plan, with nothing that the host must compute on
// any way from one of them to another.
class SubnetFinder {
 public:
  explicit SubnetFinder(const Graph& graph)
      : graph_(graph),
        guards_(find_guards(graph, [](ValueId /*id*/) { return true; })),
        facts_(graph.nodes.size()) {
    for (ValueId id = 0; id < facts_.size(); ++id) learn(id);
  }

  // It follows from constants alone, as dequantised weights do.
  bool is_static(ValueId id) const { return id == kAbsent || facts_[id].is_static; }

  // Each group's nodes, in order: its layers, what lies between them, and their epilogues.
  std::vector<std::vector<ValueId>> groups() const {
    std::vector<bool> is_kept(facts_.size());
    std::vector<ValueId> leaders(facts_.size());
    std::iota(leaders.begin(), leaders.end(), 0);
    const auto leader_of = [&](ValueId id) {
      while (leaders[id] != id) id = leaders[id] = leaders[leaders[id]];
      return id;
    };
    for (ValueId id = facts_.size(); id-- > 0;) {
      if (!is_kept[id] && !facts_[id].is_layer_or_epilogue) continue;
      is_kept[id] = true;
      for (const ValueId input : graph_.nodes[id].inputs) {
        if (!are_together(input, id)) continue;
        is_kept[input] = true;
        leaders[leader_of(input)] = leader_of(id);
      }
    }
    std::map<ValueId, std::vector<ValueId>> by_leader;
    for (ValueId id = 0; id < facts_.size(); ++id) {
      if (is_kept[id]) by_leader[leader_of(id)].push_back(id);
    }
    std::vector<std::vector<ValueId>> found;
    found.reserve(by_leader.size());
    for (auto& [leader, nodes] : by_leader) found.push_back(std::move(nodes));
    return found;
  }

 private:
  struct Facts {
    bool is_static = false;
    // It is a layer or comes after one, and a plan can hold it.
    bool may_join = false;
    bool is_layer_or_epilogue = false;
    // The most times that a way to it leaves such nodes.
    size_t round = 0;
  };

  bool are_together(ValueId input, ValueId reader) const {
    return input != kAbsent && facts_[input].may_join && guards_[input] == guards_[reader] &&
           facts_[input].round == facts_[reader].round;
  }

  // What it computes must not depend on the number of boxes, so its parameters must be static.
  bool can_be_planned(const Node& node) const {
    if (is_any_of<Input, ShapeOf, If>(node.op) || is_never_planned(node.op)) return false;
    for (size_t i = first_parameter(node.op); i < node.inputs.size(); ++i) {
      if (!is_static(node.inputs[i])) return false;
    }
    return true;
  }

  void learn(ValueId id) {
    const Node& node = graph_.nodes[id];
    Facts& facts = facts_[id];
    const auto varying =
        std::ranges::count_if(node.inputs, [&](ValueId i) { return !is_static(i); });
    facts.is_static = varying == 0 && !is_any_of<Input>(node.op) && !is_never_planned(node.op);
    if (facts.is_static) return;
    const bool is_plannable = can_be_planned(node);
    for (const ValueId input : node.inputs) {
      if (input == kAbsent) continue;
      const bool leaves =
          facts_[input].may_join && (!is_plannable || guards_[input] != guards_[id]);
      facts.round = std::max(facts.round, facts_[input].round + (leaves ? 1 : 0));
    }
    if (!is_plannable) return;
    facts.may_join = facts.is_layer_or_epilogue =
        is_any_of<Conv, ConvTranspose, Recurrence>(node.op) ||
        (is_any_of<MatMul>(node.op) && is_static(node.input(1)));
    const bool is_elementwise =
        varying == 1 && is_any_of<Unary, Binary, ScaleShift, Quantize>(node.op);
    for (const ValueId input : node.inputs) {
      if (!are_together(input, id)) continue;
      facts.may_join = true;
      if (is_elementwise && facts_[input].is_layer_or_epilogue) facts.is_layer_or_epilogue = true;
    }
  }

  const Graph& graph_;
  const std::vector<size_t> guards_;
  std::vector<Facts> facts_;
};

// The group's nodes, the static ones that they read, and the other values that those read.
std::map<ValueId, bool> nodes_to_copy(const Graph& graph, const SubnetFinder& finder,
                                      std::vector<ValueId> unvisited) {
  std::map<ValueId, bool> is_computed;
  for (const ValueId id : unvisited) is_computed[id] = true;
  while (!unvisited.empty()) {
    const Node& node = graph.nodes[unvisited.back()];
    unvisited.pop_back();
    for (const ValueId id : node.inputs) {
      if (id != kAbsent && is_computed.emplace(id, finder.is_static(id)).second &&
          is_computed[id]) {
        unvisited.push_back(id);
      }
    }
  }
  return is_computed;
}

}  // namespace

void cut_subnets(Graph& tail, std::vector<Graph>& subnets) {
  const SubnetFinder finder(tail);
  std::vector<DType> dtypes;
  tail.extend_dtypes(dtypes);
  const std::vector<int> uses = tail.use_counts();
  for (const std::vector<ValueId>& group : finder.groups()) {
    Graph subnet;
    std::vector<ValueId> operands;
    std::map<ValueId, ValueId> copies = {{kAbsent, kAbsent}};
    for (const auto [id, is_computed] : nodes_to_copy(tail, finder, group)) {
      Node node = tail.nodes[id];
      if (!is_computed) {
        operands.push_back(id);
        copies[id] = subnet.add_input({.name = node.name, .dtype = dtypes[id]});
        continue;
      }
      for (ValueId& input : node.inputs) input = copies.at(input);
      copies[id] = subnet.nodes.size();
      subnet.nodes.push_back(std::move(node));
    }
    const std::vector<int> inner_uses = subnet.use_counts();
    const ValueId call = tail.add(SubnetCall{subnets.size()}, operands, tail.nodes[group[0]].name);
    for (const ValueId id : group) {
      if (uses[id] == inner_uses[copies[id]]) continue;
      Node& node = tail.nodes[id];
      node.op = ResultOf{subnet.outputs.size(), dtypes[id]};
      node.inputs = {call};
      subnet.outputs.push_back({.name = node.name, .dtype = dtypes[id], .value = copies[id]});
    }
    subnet.tidy();
    subnets.push_back(std::move(subnet));
  }
  tail.tidy();
  change_loop_bodies(tail, [&](const Node& /*loop*/, Graph& body) { cut_subnets(body, subnets); });
}

}  // namespace convserve
