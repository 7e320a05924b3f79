#include <algorithm>

#include "backends/view_copies.h"
#include "sharding/passes.h"

namespace convserve {
namespace {

using Role = PassNode::Role;

bool is_same_layout(const TensorType& type, const AxisOrder& a, const AxisOrder& b) {
  return View::dense(type, a).is_dense(b);
}

class LayoutChooser {
 public:
  LayoutChooser(const Graph& graph, const Device& device, std::vector<Store>& stores, Pass& pass)
      : graph_(graph), device_(device), stores_(stores), pass_(pass) {}

  void choose(PassNode& node) {
    switch (node.role) {
      case Role::Load: node.order = with_first(load_order(node), node.axes.row); break;
      case Role::Save: stores_[node.store].order = view_of(node.reads[0]).memory_order(); break;
      case Role::Reduce: {
        const Op& barrier = graph_.nodes[node.value].op;
        node.staging = arrange(node, partial_op(barrier), partial_type(barrier, node.type.shape));
        break;
      }
      default: choose_for_compute(node);
    }
    for (size_t i = 0; i < node.reads.size(); ++i) node.reads[i].is_staged = needs_staging(node, i);
  }

 private:
  AxisOrder load_order(const PassNode& node) const {
    const size_t rank = node.type.shape.size();
    if (const AxisOrder& saved = stores_[node.store].order; !saved.empty()) return saved;
    const bool follows_channels = node.axes.row.value_or(node.axes.column.value_or(0)) >= 2;
    return follows_channels ? channels_last_order(rank) : row_major_order(rank);
  }

  View view_of(const Read& read) const {
    const TensorType& type = graph_.nodes[read.value].type;
    return read.node ? View::dense(type, pass_.nodes[*read.node].order) : View::row_major(type);
  }

  // Notes what the kernel needs of its inputs, and returns the order that it writes.
  AxisOrder arrange(PassNode& node, const Op& op, const TensorType& output) const {
    KernelRequest request{.op = op, .inputs = {}, .output = View::row_major(output)};
    for (const Read& read : node.reads) {
      request.inputs.push_back(read.value == kAbsent
                                   ? Operand{.is_present = false}
                                   : Operand{view_of(read), graph_.constant(read.value)});
    }
    const Arrangement arrangement = arrange_copy(request).value_or(device_.arrange(request));
    for (size_t i = 0; i < node.reads.size(); ++i) node.reads[i].order = arrangement.inputs[i];
    return arrangement.output;
  }

  void choose_for_compute(PassNode& node) const {
    const Op& op = graph_.nodes[node.value].op;
    const AxisOrder written = arrange(node, op, node.type);
    node.order = with_first(written, node.axes.row);
    if (!is_plain_copy(op) && !is_same_layout(node.type, node.order, written)) {
      node.staging = written;
    }
  }

  // A box is dense in a row buffer if it is cut only on the rows, since an Exchange will have made
  // the columns agree.
  bool needs_staging(const PassNode& node, size_t index) const {
    const Read& read = node.reads[index];
    if (read.value == kAbsent || !read.order) return false;
    const View held = view_of(read);
    if (!held.is_dense(*read.order)) return true;
    const SplitAxes axes = read.node ? pass_.nodes[*read.node].axes : SplitAxes{};
    const Interval rows{0, node.height()};
    const Interval columns{0, node.width()};
    const auto is_cut = [&](Interval some_rows, Interval some_columns, const Box& expected,
                            const SplitAxes& free) {
      const Box box = box_read(graph_, node, index, node.box(some_rows, some_columns));
      for (size_t axis = 0; axis < box.size(); ++axis) {
        if (axis != free.row && axis != free.column && box[axis] != expected[axis]) return true;
      }
      return false;
    };
    const Box all = box_read(graph_, node, index, node.box(rows, columns));
    const SplitAxes only_rows{.row = axes.row};
    return is_cut({0, 1}, columns, all, only_rows) ||
           is_cut({rows.end - 1, rows.end}, columns, all, only_rows) ||
           is_cut(rows, {0, 1}, held.region, axes) ||
           is_cut(rows, {columns.end - 1, columns.end}, held.region, axes);
  }

  const Graph& graph_;
  const Device& device_;
  std::vector<Store>& stores_;
  Pass& pass_;
};

}  // namespace

void choose_layouts(const Graph& graph, const Device& device, Passes& passes) {
  for (Pass& pass : passes.passes) {
    LayoutChooser chooser(graph, device, passes.stores, pass);
    for (PassNode& node : pass.nodes) chooser.choose(node);
  }
}

}  // namespace convserve
