#include "sharding/axes.h"

#include <algorithm>

#include "graph/layout.h"

namespace convserve {
namespace {

using AxisChoice = std::optional<size_t> SplitAxes::*;
constexpr std::array<AxisChoice, 2> kChoices = {&SplitAxes::row, &SplitAxes::column};

Interval interval_of(const Box& box, std::optional<size_t> axis) {
  if (is_empty(box)) return {};
  return axis ? box[*axis] : Interval{0, 1};
}

bool slides_a_window(const Op& op) { return is_any_of<Conv, ConvTranspose, Pool>(op); }

class AxisChooser {
 public:
  explicit AxisChooser(const Graph& graph) : graph_(graph), axes_(graph.nodes.size()) {}

  std::vector<SplitAxes> run() && {
    spread_forwards();
    spread_backwards();
    for (ValueId id = 0; id < axes_.size(); ++id) {
      if (graph_.op<Input>(id) != nullptr && axes_[id] == SplitAxes{}) guess_from_sizes(id);
    }
    spread_forwards();
    spread_backwards();
    return std::move(axes_);
  }

 private:
  const Shape& shape(ValueId id) const { return graph_.nodes[id].type.shape; }

  // Whether part of the axis can be computed for less than all of it.
  bool can_cut(ValueId id, size_t axis) const {
    const Node& node = graph_.nodes[id];
    if (shape(id)[axis] < 2 || node.type.bytes() == 0) return false;
    if (slides_a_window(node.op)) return axis != 1;
    if (is_any_of<Input, Expand, Resize, Tile, Pad, Slice, Reduce>(node.op)) return true;
    const size_t deciding = is_any_of<LayerNorm>(node.op) ? 1 : node.inputs.size();
    for (size_t input = 0; input < deciding; ++input) {
      if (axis_read(graph_, id, input, axis)) return true;
    }
    return false;
  }

  void offer(ValueId id, AxisChoice choice, size_t axis) {
    SplitAxes& axes = axes_[id];
    if (!(axes.*choice) && axes.row != axis && axes.column != axis && can_cut(id, axis)) {
      axes.*choice = axis;
    }
  }

  void inherit(ValueId id, size_t input, AxisChoice choice) {
    const ValueId from = graph_.nodes[id].inputs[input];
    if (from == kAbsent || !(axes_[from].*choice)) return;
    for (size_t axis = 0; axis < shape(id).size() && !(axes_[id].*choice); ++axis) {
      if (axis_read(graph_, id, input, axis) == axes_[from].*choice) offer(id, choice, axis);
    }
  }

  void spread_forwards() {
    for (ValueId id = 0; id < axes_.size(); ++id) {
      const Node& node = graph_.nodes[id];
      for (const AxisChoice choice : kChoices) {
        for (size_t input = 0; input < node.inputs.size(); ++input) inherit(id, input, choice);
      }
      if (!slides_a_window(node.op)) continue;
      for (const AxisChoice choice : kChoices) {
        for (size_t axis = 2; axis < shape(id).size(); ++axis) offer(id, choice, axis);
      }
    }
  }

  void spread_backwards() {
    for (ValueId id = axes_.size(); id-- > 0;) {
      const std::vector<ValueId>& inputs = graph_.nodes[id].inputs;
      for (size_t input = 0; input < inputs.size(); ++input) {
        for (const AxisChoice choice : kChoices) {
          if (const auto axis = axis_read(graph_, id, input, axes_[id].*choice)) {
            offer(inputs[input], choice, *axis);
          }
        }
      }
    }
  }

  // For an input that meets no convolution: past the batch, its shortest axis holds the channels.
  void guess_from_sizes(ValueId id) {
    const Shape& sizes = shape(id);
    if (sizes.size() < 3) return;
    const auto channels = std::min_element(sizes.begin() + 1, sizes.end()) - sizes.begin();
    for (const AxisChoice choice : kChoices) {
      for (size_t axis = 1; axis < sizes.size(); ++axis) {
        if (std::cmp_not_equal(axis, channels)) offer(id, choice, axis);
      }
    }
  }

  const Graph& graph_;
  std::vector<SplitAxes> axes_;
};

}  // namespace

Box SplitAxes::box(const Shape& shape, Interval rows, Interval columns) const {
  Box result = whole_box(shape);
  if (row) result[*row] = rows;
  if (column) result[*column] = columns;
  return result;
}

Interval SplitAxes::rows_of(const Box& box) const { return interval_of(box, row); }

Interval SplitAxes::columns_of(const Box& box) const { return interval_of(box, column); }

Box box_fetched(const Op& op, const FootprintQuery& query) {
  Box box = footprint(op, query);
  if (!is_any_of<Reshape>(op)) return box;
  const Shape& shape = query.input_shape;
  for (const AxisGroup& group : reshape_groups(shape, query.output_shape)) {
    for (size_t i = 1; i < group.from.size(); ++i) box[group.from[i]] = {0, shape[group.from[i]]};
  }
  return box;
}

Box box_read(const Graph& graph, ValueId id, size_t input, const Box& output) {
  const Node& node = graph.nodes[id];
  const Shape& shape = graph.nodes[node.inputs[input]].type.shape;
  return box_fetched(node.op, {input, shape, node.type.shape, output});
}

std::optional<size_t> axis_read(const Graph& graph, ValueId id, size_t input,
                                std::optional<size_t> output_axis) {
  const Node& node = graph.nodes[id];
  if (!output_axis || node.inputs[input] == kAbsent || node.type.bytes() == 0) return std::nullopt;
  Box output = whole_box(node.type.shape);
  const int64_t length = output[*output_axis].end;
  output[*output_axis] = {0, 1};
  const Box first = box_read(graph, id, input, output);
  output[*output_axis] = {length - 1, length};
  const Box last = box_read(graph, id, input, output);
  for (size_t axis = 0; axis < first.size(); ++axis) {
    if (last[axis].begin >= first[axis].end && last[axis].begin > first[axis].begin) return axis;
  }
  return std::nullopt;
}

std::vector<SplitAxes> choose_split_axes(const Graph& graph) { return AxisChooser(graph).run(); }

}  // namespace convserve
