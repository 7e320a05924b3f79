#pragma once

#include "graph/rewrites/excerpt.h"
#include "sharding/axes.h"

namespace convserve {

// One output of a specialised graph, as workers compute it who share nothing but its barriers'
// results. Each barrier takes a round in which every worker sums a block of that barrier's input.
class BlockGraph {
 public:
  BlockGraph(Graph graph, size_t output);

  const Graph& graph() const { return graph_; }
  // In an order in which each reads only those before it.
  const std::vector<ValueId>& barriers() const { return barriers_; }
  // The rows and columns of a barrier's input, and a box of it from some of them.
  Box extent_of(ValueId barrier) const;
  Box box_of(ValueId barrier, const Box& part) const;

  // Refuses a node, other than a barrier, that needs a whole row or column to give any of it.
  void require_local() const;

  // The graph that computes the block. The output is cut to a block's part before this sees it.
  Graph cut(const Block& block) const;

 private:
  ValueId input_of(ValueId barrier) const { return graph_.nodes[barrier].inputs[0]; }
  bool is_barrier(ValueId id) const;

  Graph graph_;
  std::vector<SplitAxes> axes_;
  std::vector<ValueId> barriers_;
};

}  // namespace convserve
