#include "sharding/blocks.h"

#include <algorithm>

#include "base/error.h"
#include "graph/rewrites/rewrites.h"
#include "sharding/passes.h"

namespace convserve {
namespace {

// Every block must find the same barriers, so the Pad that puts its pixels back in the whole image
// counts as the input.
std::vector<SplitAxes> axes_for_any_block(Graph graph) {
  std::vector<bool> follows_a_window(graph.nodes.size());
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    follows_a_window[id] = is_any_of<Conv, ConvTranspose, Pool, Reduce, Moments>(node.op) ||
                           std::ranges::any_of(node.inputs, [&](ValueId from) {
                             return from != kAbsent && follows_a_window[from];
                           });
    if (is_any_of<Pad>(node.op) && !follows_a_window[id])
      node = {Input{}, {}, node.name, node.type};
  }
  return choose_split_axes(graph);
}

}  // namespace

BlockGraph::BlockGraph(Graph graph, size_t output) : graph_(std::move(graph)) {
  for (size_t other = 0; other < graph_.outputs.size(); ++other) {
    if (other == output) continue;
    graph_.outputs[other].value = graph_.add_constant(Tensor({graph_.outputs[other].dtype, {0}}));
  }
  graph_.tidy();
  expose_statistics(graph_);
  narrow_pools(graph_);
  axes_ = axes_for_any_block(graph_);
  for (ValueId id = 0; id < graph_.nodes.size(); ++id) {
    if (is_barrier(id)) barriers_.push_back(id);
  }
}

bool BlockGraph::is_barrier(ValueId id) const {
  const auto* reduce = graph_.op<Reduce>(id);
  if (reduce == nullptr && graph_.op<Moments>(id) == nullptr) return false;
  const auto is_reduced = [&](std::optional<size_t> axis) {
    if (reduce == nullptr) return axis >= 2;
    return axis && reduce->reduced[*axis] && reduce->kind != Reduce::Kind::ArgMax &&
           reduce->kind != Reduce::Kind::ArgMin;
  };
  return is_reduced(axes_[input_of(id)].row) || is_reduced(axes_[input_of(id)].column);
}

Box BlockGraph::extent_of(ValueId barrier) const {
  const Box all = whole_box(graph_.nodes[input_of(barrier)].type.shape);
  const SplitAxes& axes = axes_[input_of(barrier)];
  return {axes.rows_of(all), axes.columns_of(all)};
}

Box BlockGraph::box_of(ValueId barrier, const Box& part) const {
  if (is_empty(part) || overlap(part, extent_of(barrier)) != part)
    reject("the block does not lie in the input of {}", graph_.nodes[barrier].description());
  return axes_[input_of(barrier)].box(graph_.nodes[input_of(barrier)].type.shape, part[0], part[1]);
}

void BlockGraph::require_local() const {
  std::vector<bool> reads_pixels(graph_.nodes.size());
  for (ValueId id = 0; id < graph_.nodes.size(); ++id) {
    const Node& node = graph_.nodes[id];
    reads_pixels[id] = is_any_of<Input>(node.op);
    if (is_barrier(id) || node.type.bytes() == 0) continue;
    Box middle;
    for (const int64_t size : node.type.shape) middle.push_back({size / 2, (size / 2) + 1});
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const ValueId from = node.inputs[input];
      if (from == kAbsent || !reads_pixels[from]) continue;
      reads_pixels[id] = true;
      // A window may span a small image, and is local all the same.
      if (is_any_of<Conv, ConvTranspose, Pool, Resize, Pad>(node.op)) continue;
      const Shape& shape = graph_.nodes[from].type.shape;
      const Box read = footprint(node.op, {input, shape, node.type.shape, middle});
      for (const std::optional<size_t> axis : {axes_[from].row, axes_[from].column}) {
        if (!axis || read[*axis].size() < shape[*axis]) continue;
        reject(
            "{} reads across the whole image, and is no sum that blocks could share; run the model "
            "on one machine, with `tiles` if it does not fit",
            node.description());
      }
    }
  }
}

Graph BlockGraph::cut(const Block& block) const {
  const size_t known = block.statistics.size();
  if (block.is_partial ? known >= barriers_.size() : known != barriers_.size())
    reject("the model has {} barriers, but the block has the results of {}", barriers_.size(),
           known);
  Graph graph = graph_;
  for (size_t i = 0; i < known; ++i) {
    Node& barrier = graph.nodes[barriers_[i]];
    if (block.statistics[i].type() != barrier.type)
      reject("{} does not give {}", barrier.description(), format_type(block.statistics[i].type()));
    barrier.op = Constant{block.statistics[i]};
    barrier.inputs.clear();
  }
  if (block.is_partial) {
    const Node barrier = graph.nodes[barriers_[known]];
    const Box box = box_of(barriers_[known], block.part);
    const ValueId part =
        graph.add(Slice{origin(box), Index(box.size(), 1)}, {barrier.inputs[0]}, barrier.name);
    graph.nodes[part].type = {graph.nodes[barrier.inputs[0]].type.dtype, extents(box)};
    Port& output = graph.outputs[block.output];
    output.value = graph.add(partial_op(barrier.op), {part}, barrier.name);
    graph.nodes[output.value].type = partial_type(barrier.op, extents(box));
    output.dtype = DType::Float64;
  }
  graph.tidy();
  return graph;
}

}  // namespace convserve
