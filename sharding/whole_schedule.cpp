#include "sharding/whole_schedule.h"

#include <algorithm>

#include "backends/view_copies.h"
#include "sharding/needless_copies.h"

namespace convserve {
namespace {

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Device& device)
      : graph_(graph), device_(device), placements_(graph.nodes.size()) {}

  Schedule run() && {
    for (ValueId id = 0; id < graph_.nodes.size(); ++id) {
      placements_[id] = {
          std::visit([&](const auto& op) { return place(op, id); }, graph_.nodes[id].op)};
    }
    for (size_t i = 0; i < graph_.outputs.size(); ++i) deliver(i);
    return std::move(schedule_);
  }

 private:
  const TensorType& type(ValueId id) const { return graph_.nodes[id].type; }
  const Placement& source(ValueId id) const { return placements_[graph_.nodes[id].inputs[0]][0]; }

  Placement allocate(ValueId id, const AxisOrder& order, Space space = Space::Arena,
                     size_t index = 0) {
    schedule_.storages.push_back({space, index, type(id).bytes()});
    return {.storage = schedule_.storages.size() - 1, .view = View::dense(type(id), order)};
  }

  Placement allocate_row_major(ValueId id, Space space, size_t index) {
    return allocate(id, row_major_order(type(id).shape.size()), space, index);
  }

  Placement view_of(Placement placement, ValueId id, Strides strides) const {
    placement.view = {type(id).dtype, type(id).shape, whole_box(type(id).shape),
                      std::move(strides)};
    return placement;
  }

  void add(Task task) {
    if (element_count(task.output.view.whole) > 0) schedule_.tasks.push_back(std::move(task));
  }

  void copy(ValueId id, const Placement& from, const Placement& to) {
    add({Identity{}, id, {from}, to});
  }

  Placement dense(ValueId id, const AxisOrder& order) {
    for (const Placement& placement : placements_[id]) {
      if (placement.view.is_dense(order)) return placement;
    }
    placements_[id].push_back(allocate(id, order));
    copy(id, placements_[id].front(), placements_[id].back());
    return placements_[id].back();
  }

  // The node's task, with its inputs as they lie now and its output not yet placed.
  Task unarranged(ValueId id) const {
    Task task{.op = graph_.nodes[id].op, .node = id, .output = {.view = View::row_major(type(id))}};
    for (const ValueId input : graph_.nodes[id].inputs) {
      task.inputs.push_back(input == kAbsent ? std::nullopt : std::optional(placements_[input][0]));
    }
    return task;
  }

  Placement place(const Input& op, ValueId id) {
    return allocate_row_major(id, Space::Input, op.index);
  }

  Placement place(const Constant& /*op*/, ValueId id) {
    return allocate_row_major(id, Space::Constant, id);
  }

  Placement place(const Reshape& /*op*/, ValueId id) {
    const Shape& shape = type(id).shape;
    if (const std::optional<Strides> strides = reshaped_strides(source(id).view, shape)) {
      return view_of(source(id), id, *strides);
    }
    // Keeping the other axes' order makes a channel shuffle one copy, and a short one.
    const AxisOrder row_major = row_major_order(source(id).view.rank());
    const AxisOrder order = order_for_merging(source(id).view, shape).value_or(row_major);
    const Placement merged = dense(graph_.nodes[id].inputs[0], order);
    return view_of(merged, id, reshaped_strides(merged.view, shape).value_or(Strides{}));
  }

  Placement place(const Transpose& op, ValueId id) {
    Strides strides;
    for (const int64_t axis : op.permutation) strides.push_back(source(id).view.strides[axis]);
    return view_of(source(id), id, strides);
  }

  Placement place(const Slice& op, ValueId id) {
    Placement result = view_of(source(id), id, source(id).view.strides);
    result.offset += source(id).view.offset_of(op.starts);
    for (size_t axis = 0; axis < op.steps.size(); ++axis)
      result.view.strides[axis] *= op.steps[axis];
    return result;
  }

  Placement place(const Expand& /*op*/, ValueId id) {
    return view_of(source(id), id, source(id).view.broadcast_strides(type(id).shape.size()));
  }

  Placement place(const Concat& op, ValueId id) {
    const Task task = unarranged(id);
    const Placement result =
        allocate(id, device_.arrange(kernel_request(graph_, schedule_, task)).output);
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      const ValueId input = graph_.nodes[id].inputs[i];
      Placement part = view_of(result, input, result.view.strides);
      part.offset = op.offsets[i] * result.view.strides[op.axis];
      copy(id, placements_[input][0], part);
    }
    return result;
  }

  template <class Computed>
  Placement place(const Computed& /*op*/, ValueId id) {
    Task task = unarranged(id);
    const Arrangement arrangement = device_.arrange(kernel_request(graph_, schedule_, task));
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      const std::optional<AxisOrder>& order = arrangement.inputs[i];
      if (task.inputs[i] && order) task.inputs[i] = dense(graph_.nodes[id].inputs[i], *order);
    }
    task.output = allocate(id, arrangement.output);
    add(task);
    return task.output;
  }

  // Where a value already fills an arena buffer in row-major order, the reply takes its place.
  void deliver(size_t output) {
    const ValueId id = graph_.outputs[output].value;
    for (const Placement& placement : placements_[id]) {
      Storage& storage = schedule_.storages[placement.storage];
      if (storage.space == Space::Arena && storage.bytes == type(id).bytes() &&
          placement.view.is_dense(row_major_order(placement.view.rank()))) {
        storage.space = Space::Output;
        storage.index = output;
        return;
      }
    }
    copy(id, placements_[id].front(), allocate_row_major(id, Space::Output, output));
  }

  const Graph& graph_;
  const Device& device_;
  Schedule schedule_;
  // For each value: where it was made, then its copies in other layouts.
  std::vector<std::vector<Placement>> placements_;
};

}  // namespace

Schedule make_schedule(const Graph& graph, const Device& device) {
  Schedule schedule = Scheduler(graph, device).run();
  drop_needless_copies(graph, device, schedule);
  return schedule;
}

KernelRequest kernel_request(const Graph& graph, const Schedule& schedule, const Task& task) {
  KernelRequest request{.op = task.op, .inputs = {}, .output = task.output.view};
  for (const std::optional<Placement>& input : task.inputs) {
    if (!input) {
      request.inputs.push_back({.is_present = false});
      continue;
    }
    const Storage& storage = schedule.storages[input->storage];
    const Tensor* constant =
        storage.space == Space::Constant ? graph.constant(storage.index) : nullptr;
    const bool is_whole = constant != nullptr && constant->shape() == input->view.whole &&
                          input->view.is_dense(row_major_order(input->view.rank()));
    request.inputs.push_back({.view = input->view,
                              .constant = is_whole ? constant : nullptr,
                              .is_aligned = input->offset * size_of(input->view.dtype) % 16 == 0});
  }
  return request;
}

}  // namespace convserve
