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
    for (const Step& step : pass_.steps) {
      std::vector<Placement> made;
      if (step.role == PassRole::Load) {
        made = {load(step)};
      } else if (step.role == PassRole::Compute) {
        made = {std::visit([&](const auto& op) { return place(op, step); }, op_of(step))};
      } else {
        pass_.is_banded ? transfer(step) : deliver(step);
      }
      placements_.push_back(std::move(made));
    }
    return std::move(list_);
  }

 private:
  const Op& op_of(const Step& step) const { return graph_.nodes[step.value].op; }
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

  Placement source_of(const Step& step) { return held(step.sources[0]).front(); }

  Placement allocate(Storage storage) {
    list_.storages.push_back(std::move(storage));
    return {.storage = list_.storages.size() - 1, .view = list_.storages.back().view()};
  }

  // A row buffer has its rows outermost.
  Placement allocate(const Step& step, const AxisOrder& order) {
    return allocate(
        {.type = type(step.value), .order = with_first(order, step.axes.row), .axes = step.axes});
  }

  Placement allocate_staging(const View& view, const AxisOrder& order, const SplitAxes& axes) {
    return allocate(
        {.type = {view.dtype, view.whole}, .order = order, .axes = axes, .is_staging = true});
  }

  Placement view_of(Placement placement, ValueId id, Strides strides, int64_t offset = 0) const {
    placement.view = {type(id).dtype, type(id).shape, whole_box(type(id).shape),
                      std::move(strides)};
    placement.start_at(placement.offset + offset);
    return placement;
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

  void make_dense(Task& task, size_t input, const Step& step, const AxisOrder& order) {
    const PassOutline::Source& source = step.sources[input];
    task.wants_dense[input] = true;
    if (!pass_.is_banded) {
      task.inputs[input] = dense(source, order);
      return;
    }
    const Placement from = held(source).front();
    const bool is_empty = type(source.value).bytes() == 0;
    if (is_empty || (from.view.is_dense(order) &&
                     reads_whole_rows(task, input, step.axes, list_.axes_of(from)))) {
      return;
    }
    task.inputs[input] =
        copy(source.value, from, allocate_staging(from.view, order, list_.axes_of(from)));
  }

  // The step's task, with its inputs as they lie now and its output not yet placed.
  Task unarranged(const Step& step, Op op, const TensorType& output) {
    Task task{.op = std::move(op),
              .node = step.value,
              .output = {.view = View::row_major(output)},
              .wants_dense = std::vector<bool>(step.sources.size())};
    for (const PassOutline::Source& source : step.sources) {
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

  Placement compute(const Step& step) {
    Task task = unarranged(step, op_of(step), type(step.value));
    const Arrangement arrangement = arrange(task);
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      const std::optional<AxisOrder>& order = arrangement.inputs[i];
      if (task.inputs[i] && order) make_dense(task, i, step, *order);
    }
    const Placement result = allocate(step, arrangement.output);
    const bool is_staged = !is_plain_copy(task.op) && !result.view.is_dense(arrangement.output);
    task.output = is_staged ? allocate_staging(result.view, arrangement.output, step.axes) : result;
    add(task);
    return is_staged ? copy(step.value, task.output, result) : result;
  }

  // The step as a view of its input, unless a row buffer could not show it so.
  Placement alias(const Step& step, Strides strides, int64_t offset = 0) {
    Placement view = view_of(source_of(step), step.value, std::move(strides), offset);
    const bool can_alias =
        !pass_.is_banded ||
        (step.sources[0].step && axes_in(list_.storage(view), view.view) == step.axes);
    return can_alias ? std::move(view) : compute(step);
  }

  Placement place(const Reshape& /*op*/, const Step& step) {
    const Shape& shape = type(step.value).shape;
    const View source = source_of(step).view;
    if (std::optional<Strides> strides = reshaped_strides(source, shape)) {
      return alias(step, std::move(*strides));
    }
    if (pass_.is_banded) return compute(step);
    // Keeping the other axes' order makes a channel shuffle one copy, and a short one.
    const Placement merged = dense(
        step.sources[0], order_for_merging(source, shape).value_or(row_major_order(source.rank())));
    return view_of(merged, step.value, reshaped_strides(merged.view, shape).value_or(Strides{}));
  }

  Placement place(const Transpose& op, const Step& step) {
    const View source = source_of(step).view;
    Strides strides;
    for (const int64_t axis : op.permutation) strides.push_back(source.strides[axis]);
    return alias(step, std::move(strides));
  }

  Placement place(const Slice& op, const Step& step) {
    const View source = source_of(step).view;
    Strides strides = source.strides;
    for (size_t axis = 0; axis < op.steps.size(); ++axis) strides[axis] *= op.steps[axis];
    return alias(step, std::move(strides), source.offset_of(op.starts));
  }

  Placement place(const Expand& /*op*/, const Step& step) {
    return alias(step, source_of(step).view.broadcast_strides(type(step.value).shape.size()));
  }

  Placement place(const Concat& op, const Step& step) {
    if (step.axes.row == op.axis || step.axes.column == op.axis) return compute(step);
    const Placement result = allocate(step, arrange(unarranged(step, op, type(step.value))).output);
    const Strides& strides = result.view.strides;
    for (size_t i = 0; i < step.sources.size(); ++i) {
      copy(step.value, held(step.sources[i]).front(),
           view_of(result, step.sources[i].value, strides, op.offsets[i] * strides[op.axis]));
    }
    return result;
  }

  template <class Computed>
  Placement place(const Computed& /*op*/, const Step& step) {
    return compute(step);
  }

  Placement in_store(const Step& step, const TensorType& type, const AxisOrder& order) {
    return allocate({Space::Store, step.store, type, order, step.axes});
  }

  // A whole pass reads a store where it lies.
  Placement load(const Step& step) {
    const Store& store = stores_[step.store];
    const TensorType& loaded = type(step.value);
    Placement stored = in_store(step, loaded, store.is_scratch() ? store.order : row_major(loaded));
    if (!pass_.is_banded) return stored;
    const bool follows_channels = step.axes.row.value_or(step.axes.column.value_or(0)) >= 2;
    const AxisOrder order = !store.is_scratch() && follows_channels
                                ? channels_last_order(loaded.shape.size())
                                : list_.storage(stored).order;
    return copy(step.value, stored, allocate(step, order));
  }

  // A banded pass's sink, which takes its rows as a copy would.
  void transfer(const Step& step) {
    const Placement from = source_of(step);
    const TensorType& taken = type(step.sources[0].value);
    Task task = unarranged(step, Identity{}, taken);
    AxisOrder& order = stores_[step.store].order = from.view.memory_order();
    if (step.role == PassRole::Reduce) {
      const Op& barrier = op_of(step);
      const Arrangement partial =
          arrange(unarranged(step, partial_op(barrier), partial_type(barrier, taken.shape)));
      if (const std::optional<AxisOrder>& input = partial.inputs[0]) {
        make_dense(task, 0, step, *input);
      }
      order = partial.output;
    } else if (!from.view.is_dense(order)) {
      make_dense(task, 0, step, order);
    }
    task.output = in_store(step, taken, order);
    add(std::move(task));
  }

  // In a whole pass, a store takes the place of an arena buffer that the value already fills.
  void deliver(const Step& step) {
    const std::vector<Placement> placements =
        step.role == PassRole::Reduce ? std::vector{compute(step)} : held(step.sources[0]);
    const TensorType& saved = type(step.value);
    Store& store = stores_[step.store];
    store.order = store.is_scratch() ? placements.front().view.memory_order() : row_major(saved);
    for (const Placement& placement : placements) {
      Storage& storage = list_.storages[placement.storage];
      if (storage.space == Space::Arena && storage.type.bytes() == saved.bytes() &&
          placement.view.is_dense(store.order)) {
        storage.space = Space::Store;
        storage.index = step.store;
        return;
      }
    }
    copy(step.value, placements.front(), in_store(step, saved, store.order));
  }

  const Graph& graph_;
  const PassOutline& pass_;
  std::vector<Store>& stores_;
  const Device& device_;
  TaskList list_;
  // Of each of the pass's steps, and of the constants and empty tensors that they read.
  std::vector<std::vector<Placement>> placements_;
  std::map<ValueId, std::vector<Placement>> constants_;
};

}  // namespace

TaskList lay_out(const Graph& graph, const PassOutline& pass, std::vector<Store>& stores,
                 const Device& device) {
  return LayoutChooser(graph, pass, stores, device).run();
}

}  // namespace convserve
