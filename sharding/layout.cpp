#include "sharding/layout.h"

#include <algorithm>
#include <map>

#include "backends/view_copies.h"

namespace convserve {
namespace {

using Step = PassOutline::Step;

// Whether the rows of a row buffer hold, densely, what each band of a task reads. They do if it is
// cut only on the rows, since an Exchange will have made the columns agree.
bool reads_whole_rows(const Task& task, size_t input, const SplitAxes& written,
                      const SplitAxes& read) {
  const Shape& shape = task.output.view.whole;
  const Interval rows = written.rows_of(whole_box(shape));
  const Interval columns = written.columns_of(whole_box(shape));
  const auto is_cut = [&](Interval some_rows, Interval some_columns, const Box& expected,
                          const SplitAxes& free) {
    const Box box = box_read(task, input, written.box(shape, some_rows, some_columns));
    for (size_t axis = 0; axis < box.size(); ++axis) {
      if (axis != free.row && axis != free.column && box[axis] != expected[axis]) return true;
    }
    return false;
  };
  const Box all = box_read(task, input, whole_box(shape));
  const Box held = task.inputs[input].value_or(Placement{}).view.region;
  const SplitAxes only_rows{.row = read.row};
  return !is_cut({0, 1}, columns, all, only_rows) &&
         !is_cut({rows.end - 1, rows.end}, columns, all, only_rows) &&
         !is_cut(rows, {0, 1}, held, read) &&
         !is_cut(rows, {columns.end - 1, columns.end}, held, read);
}

class LayoutChooser {
 public:
  LayoutChooser(const Graph& graph, const PassOutline& pass, std::vector<Store>& stores,
                const Device& device)
      : graph_(graph), pass_(pass), stores_(stores), device_(device) {}

  TaskList run() && {
    for (const Step& node : pass_.steps) {
      std::vector<Placement> made;
      if (node.role == PassRole::Load) {
        made = {load(node)};
      } else if (node.role == PassRole::Compute) {
        made = {std::visit([&](const auto& op) { return place(op, node); }, op_of(node))};
      } else {
        pass_.is_banded ? transfer(node) : deliver(node);
      }
      placements_.push_back(std::move(made));
    }
    return std::move(list_);
  }

 private:
  const Op& op_of(const Step& node) const { return graph_.nodes[node.value].op; }
  const TensorType& type(ValueId id) const { return graph_.nodes[id].type; }
  static AxisOrder row_major(const TensorType& type) { return row_major_order(type.shape.size()); }

  // Where an input was made, then its copies in other layouts.
  std::vector<Placement>& held(const PassOutline::Source& source) {
    if (source.step) return placements_[*source.step];
    std::vector<Placement>& placements = constants_[source.value];
    if (placements.empty()) {
      const Space space = graph_.constant(source.value) != nullptr ? Space::Constant : Space::Arena;
      placements = {
          allocate({space, source.value, type(source.value), row_major(type(source.value))})};
    }
    return placements;
  }

  Placement source_of(const Step& node) { return held(node.sources[0]).front(); }

  Placement allocate(Storage storage) {
    list_.storages.push_back(std::move(storage));
    return {.storage = list_.storages.size() - 1, .view = list_.storages.back().view()};
  }

  // A row buffer has its rows outermost.
  Placement allocate(const Step& node, const AxisOrder& order) {
    return allocate(
        {.type = type(node.value), .order = with_first(order, node.axes.row), .axes = node.axes});
  }

  Placement allocate_staging(const View& view, const AxisOrder& order, const SplitAxes& axes) {
    return allocate(
        {.type = {view.dtype, view.whole}, .order = order, .axes = axes, .is_staging = true});
  }

  Placement view_of(Placement placement, ValueId id, Strides strides, int64_t offset = 0) const {
    placement.view = {type(id).dtype, type(id).shape, whole_box(type(id).shape),
                      std::move(strides)};
    placement.offset += offset;
    placement.is_aligned = placement.offset * size_of(type(id).dtype) % 16 == 0;
    return placement;
  }

  SplitAxes axes_of(const Placement& placement) const {
    return axes_in(list_.storage(placement), placement.view).value_or(SplitAxes{});
  }

  void add(Task task) {
    task.wants_dense.resize(task.inputs.size());
    if (element_count(task.output.view.whole) > 0) list_.tasks.push_back(std::move(task));
  }

  Placement copy(ValueId id, const Placement& from, Placement to) {
    add({Identity{}, id, {from}, to});
    return to;
  }

  // In a whole pass, where all of a value's readers share its copies.
  Placement dense(const PassOutline::Source& source, const AxisOrder& order) {
    std::vector<Placement>& placements = held(source);
    for (const Placement& placement : placements) {
      if (placement.view.is_dense(order)) return placement;
    }
    const Placement to = allocate({.type = type(source.value), .order = order});
    return placements.emplace_back(copy(source.value, placements.front(), to));
  }

  void make_dense(Task& task, size_t input, const Step& node, const AxisOrder& order) {
    const PassOutline::Source& source = node.sources[input];
    task.wants_dense[input] = true;
    if (!pass_.is_banded) {
      task.inputs[input] = dense(source, order);
      return;
    }
    const Placement from = held(source).front();
    const bool is_empty = type(source.value).bytes() == 0;
    if (is_empty ||
        (from.view.is_dense(order) && reads_whole_rows(task, input, node.axes, axes_of(from)))) {
      return;
    }
    task.inputs[input] =
        copy(source.value, from, allocate_staging(from.view, order, axes_of(from)));
  }

  // The node's task, with its inputs as they lie now and its output not yet placed.
  Task unarranged(const Step& node, Op op, const TensorType& output) {
    Task task{.op = std::move(op),
              .node = node.value,
              .output = {.view = View::row_major(output)},
              .wants_dense = std::vector<bool>(node.sources.size())};
    for (const PassOutline::Source& source : node.sources) {
      task.inputs.push_back(source.value == kAbsent ? std::nullopt
                                                    : std::optional(held(source).front()));
    }
    return task;
  }

  Arrangement arrange(const Task& task) const {
    const KernelRequest request =
        kernel_request(graph_, list_, task.op, {.inputs = task.inputs, .output = task.output});
    return arrange_copy(request).value_or(device_.arrange(request));
  }

  Placement compute(const Step& node) {
    Task task = unarranged(node, op_of(node), type(node.value));
    const Arrangement arrangement = arrange(task);
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      const std::optional<AxisOrder>& order = arrangement.inputs[i];
      if (task.inputs[i] && order) make_dense(task, i, node, *order);
    }
    const Placement result = allocate(node, arrangement.output);
    const bool is_staged = !is_plain_copy(task.op) && !result.view.is_dense(arrangement.output);
    task.output = is_staged ? allocate_staging(result.view, arrangement.output, node.axes) : result;
    add(task);
    return is_staged ? copy(node.value, task.output, result) : result;
  }

  // The node as a view of its input, unless a row buffer could not show it so.
  Placement alias(const Step& node, Strides strides, int64_t offset = 0) {
    Placement view = view_of(source_of(node), node.value, std::move(strides), offset);
    const bool can_alias =
        !pass_.is_banded ||
        (node.sources[0].step && axes_in(list_.storage(view), view.view) == node.axes);
    return can_alias ? std::move(view) : compute(node);
  }

  Placement place(const Reshape& /*op*/, const Step& node) {
    const Shape& shape = type(node.value).shape;
    const View source = source_of(node).view;
    if (std::optional<Strides> strides = reshaped_strides(source, shape)) {
      return alias(node, std::move(*strides));
    }
    if (pass_.is_banded) return compute(node);
    // Keeping the other axes' order makes a channel shuffle one copy, and a short one.
    const Placement merged = dense(
        node.sources[0], order_for_merging(source, shape).value_or(row_major_order(source.rank())));
    return view_of(merged, node.value, reshaped_strides(merged.view, shape).value_or(Strides{}));
  }

  Placement place(const Transpose& op, const Step& node) {
    const View source = source_of(node).view;
    Strides strides;
    for (const int64_t axis : op.permutation) strides.push_back(source.strides[axis]);
    return alias(node, std::move(strides));
  }

  Placement place(const Slice& op, const Step& node) {
    const View source = source_of(node).view;
    Strides strides = source.strides;
    for (size_t axis = 0; axis < op.steps.size(); ++axis) strides[axis] *= op.steps[axis];
    return alias(node, std::move(strides), source.offset_of(op.starts));
  }

  Placement place(const Expand& /*op*/, const Step& node) {
    return alias(node, source_of(node).view.broadcast_strides(type(node.value).shape.size()));
  }

  Placement place(const Concat& op, const Step& node) {
    if (node.axes.row == op.axis || node.axes.column == op.axis) return compute(node);
    const Placement result = allocate(node, arrange(unarranged(node, op, type(node.value))).output);
    const Strides& strides = result.view.strides;
    for (size_t i = 0; i < node.sources.size(); ++i) {
      copy(node.value, held(node.sources[i]).front(),
           view_of(result, node.sources[i].value, strides, op.offsets[i] * strides[op.axis]));
    }
    return result;
  }

  template <class Computed>
  Placement place(const Computed& /*op*/, const Step& node) {
    return compute(node);
  }

  Placement in_store(const Step& node, const TensorType& type, const AxisOrder& order) {
    return allocate({Space::Store, node.store, type, order, node.axes});
  }

  // A whole pass reads a store where it lies.
  Placement load(const Step& node) {
    const Store& store = stores_[node.store];
    const TensorType& loaded = type(node.value);
    const Placement stored =
        in_store(node, loaded, store.is_scratch() ? store.order : row_major(loaded));
    if (!pass_.is_banded) return stored;
    const bool follows_channels = node.axes.row.value_or(node.axes.column.value_or(0)) >= 2;
    const AxisOrder order = !store.is_scratch() && follows_channels
                                ? channels_last_order(loaded.shape.size())
                                : list_.storage(stored).order;
    return copy(node.value, stored, allocate(node, order));
  }

  // A banded pass's sink, which takes its rows as a copy would.
  void transfer(const Step& node) {
    const Placement from = source_of(node);
    const TensorType& taken = type(node.sources[0].value);
    Task task = unarranged(node, Identity{}, taken);
    AxisOrder& order = stores_[node.store].order = from.view.memory_order();
    if (node.role == PassRole::Reduce) {
      const Op& barrier = op_of(node);
      const Arrangement partial =
          arrange(unarranged(node, partial_op(barrier), partial_type(barrier, taken.shape)));
      if (const std::optional<AxisOrder>& input = partial.inputs[0]) {
        make_dense(task, 0, node, *input);
      }
      order = partial.output;
    } else if (!from.view.is_dense(order)) {
      make_dense(task, 0, node, order);
    }
    task.output = in_store(node, taken, order);
    add(std::move(task));
  }

  // In a whole pass, a store takes the place of an arena buffer that the value already fills.
  void deliver(const Step& node) {
    const std::vector<Placement> placements =
        node.role == PassRole::Reduce ? std::vector{compute(node)} : held(node.sources[0]);
    const TensorType& saved = type(node.value);
    Store& store = stores_[node.store];
    store.order = store.is_scratch() ? placements.front().view.memory_order() : row_major(saved);
    for (const Placement& placement : placements) {
      Storage& storage = list_.storages[placement.storage];
      if (storage.space == Space::Arena && storage.type.bytes() == saved.bytes() &&
          placement.view.is_dense(store.order)) {
        storage.space = Space::Store;
        storage.index = node.store;
        return;
      }
    }
    copy(node.value, placements.front(), in_store(node, saved, store.order));
  }

  const Graph& graph_;
  const PassOutline& pass_;
  std::vector<Store>& stores_;
  const Device& device_;
  TaskList list_;
  // Of each of the pass's nodes, and of the constants and empty tensors that they read.
  std::vector<std::vector<Placement>> placements_;
  std::map<ValueId, std::vector<Placement>> constants_;
};

}  // namespace

TaskList lay_out(const Graph& graph, const PassOutline& pass, std::vector<Store>& stores,
                 const Device& device) {
  return LayoutChooser(graph, pass, stores, device).run();
}

}  // namespace convserve
