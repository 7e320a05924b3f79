#include "sharding/tasks.h"

#include <algorithm>

namespace convserve {
namespace {

// How far the output's box is from where the input's box would put it, on each spatial axis.
Index offsets(const Box& coarse, const Box& fine, const Shape& strides) {
  Index phase(strides.size());
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    phase[axis] = (coarse[axis + 2].begin * strides[axis]) - fine[axis + 2].begin;
  }
  return phase;
}

// Between the borders a Pad is a plain copy, and inside a constant or an edge border a plain fill,
// wherever it is. Inside any other border, no two regions need be alike.
std::optional<Index> pad_phase(const Pad& op, const Box& output, const Box& input) {
  Index phase(output.size());
  for (size_t axis = 0; axis < output.size(); ++axis) {
    const Interval unpadded{output[axis].begin - op.before[axis],
                            output[axis].end - op.before[axis]};
    const bool is_in_border = overlap(unpadded, input[axis]).size() == 0;
    if (is_in_border && op.mode != Pad::Mode::Constant && op.mode != Pad::Mode::Edge)
      return std::nullopt;
    phase[axis] = is_in_border ? -2 : (unpadded == input[axis] ? -1 : output[axis].begin);
  }
  return phase;
}

// Widens `box`, from `first_axis` on, to what the reader reads of the storage.
void add_reads(const Task& reader, const Box& written, size_t storage, size_t first_axis,
               Box& box) {
  for (size_t i = 0; i < reader.inputs.size() && !is_empty(written); ++i) {
    const std::optional<Placement>& input = reader.inputs[i];
    if (!input || input->storage != storage) continue;
    const Box read = box_read(reader, i, written);
    for (size_t axis = first_axis; axis < read.size() && !is_empty(read); ++axis) {
      box[axis] = hull(box[axis], read[axis]);
    }
  }
}

}  // namespace

SplitAxes TaskList::axes_of(const Placement& placement) const {
  return axes_in(storage(placement), placement.view).value_or(SplitAxes{});
}

bool TaskList::meets_a_store(const Task& task) const {
  const auto is_store = [&](const std::optional<Placement>& placement) {
    return placement && storage(*placement).space == Space::Store;
  };
  return storage(task.output).space == Space::Store || std::ranges::any_of(task.inputs, is_store);
}

double multiply_adds(const Graph& graph, const Task& task) {
  return task.is_copy() ? 0 : multiply_adds(graph, task.node);
}

Box box_read(const Task& task, size_t input, const Box& output) {
  const Placement& read = task.inputs[input].value();  // NOLINT(bugprone-unchecked-optional-access)
  return box_fetched(task.op, {input, read.view.whole, task.output.view.whole, output});
}

std::vector<Box> boxes_written(const TaskList& list, std::span<const size_t> tasks,
                               const SplitAxes& axes, Interval rows, Interval columns) {
  const size_t last = list.tasks[tasks.back()].output.storage;
  std::vector<Box> boxes(tasks.size());
  for (size_t t = tasks.size(); t-- > 0;) {
    const Placement& output = list.tasks[tasks[t]].output;
    if (output.storage == last) {
      boxes[t] = axes.box(output.view.whole, rows, columns);
      continue;
    }
    const bool is_staging = list.storage(output).is_staging;
    boxes[t] = is_staging ? Box(output.view.rank()) : kImageAxes.box(output.view.whole, {}, {});
    for (size_t later = t + 1; later < tasks.size(); ++later) {
      add_reads(list.tasks[tasks[later]], boxes[later], output.storage, is_staging ? 0 : 2,
                boxes[t]);
    }
  }
  return boxes;
}

std::optional<SplitAxes> axes_in(const Storage& storage, const View& view) {
  const View whole = storage.view();
  SplitAxes found;
  for (const auto which : {&SplitAxes::row, &SplitAxes::column}) {
    const std::optional<size_t> own = storage.axes.*which;
    if (!own) continue;
    for (size_t axis = 0; axis < view.rank(); ++axis) {
      if (view.whole[axis] == whole.whole[*own] && view.strides[axis] == whole.strides[*own]) {
        found.*which = axis;
      }
    }
    if (!(found.*which)) return std::nullopt;
  }
  return found;
}

Placement part_of(Placement placement, const Box& box) {
  placement.offset += placement.view.offset_of(origin(box));
  placement.view.region = box;
  return placement;
}

Placement part_within(const Storage& storage, const Box& held, Placement placement,
                      const Box& box) {
  const View whole = storage.view();
  const View buffer{whole.dtype, whole.whole, held, dense_strides(extents(held), storage.order)};
  // A distance in the whole tensor is so many steps on each of its axes.
  const auto in_buffer = [&](int64_t distance) {
    int64_t result = 0;
    for (const size_t axis : storage.order) {
      if (whole.whole[axis] <= 1) continue;
      result += distance / whole.strides[axis] * buffer.strides[axis];
      distance %= whole.strides[axis];
    }
    return result;
  };
  Strides& strides = placement.view.strides;
  if (strides == whole.strides) {
    strides = buffer.strides;
  } else {
    std::ranges::transform(strides, strides.begin(), in_buffer);
  }
  placement.offset = in_buffer(placement.offset) + buffer.offset_of(Index(whole.rank()));
  return part_of(std::move(placement), box);
}

TaskCall whole_call(const TaskList& list, size_t task) {
  return {task, list.tasks[task].inputs, list.tasks[task].output};
}

TaskCall part_of(TaskCall call, const Task& task, const Box& output) {
  call.output = part_of(std::move(call.output), output);
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (std::optional<Placement>& input = call.inputs[i]) {
      input = part_of(std::move(*input), box_read(task, i, output));
    }
  }
  return call;
}

TaskCall sample_band(const TaskList& list, const Task& task) {
  constexpr int64_t kRows = 4;
  const View& output = task.output.view;
  const SplitAxes axes = list.axes_of(task.output);
  const int64_t height = axes.rows_of(output.region).end;
  const int64_t first = std::max<int64_t>((height - kRows) / 2, 0);
  return part_of({.inputs = task.inputs, .output = task.output}, task,
                 axes.box(output.whole, {first, std::min(first + kRows, height)},
                          axes.columns_of(output.region)));
}

KernelRequest kernel_request(const Graph& graph, const TaskList& list, const Op& op,
                             const TaskCall& call) {
  KernelRequest request{.op = op, .inputs = {}, .output = call.output.view};
  for (const std::optional<Placement>& input : call.inputs) {
    if (!input) {
      request.inputs.push_back({.is_present = false});
      continue;
    }
    const View& view = input->view;
    const Storage& storage = list.storage(*input);
    const Tensor* constant =
        storage.space == Space::Constant ? graph.constant(storage.index) : nullptr;
    const bool is_whole = constant != nullptr && constant->shape() == view.whole &&
                          view.shape() == view.whole && view.is_dense(row_major_order(view.rank()));
    request.inputs.push_back(
        {.view = view, .constant = is_whole ? constant : nullptr, .is_aligned = input->is_aligned});
  }
  return request;
}

std::optional<Index> kernel_phase(const Op& op, const Box& output, const Box& first_input) {
  // Each column may have a scale of its own.
  if (is_any_of<MatMul>(op) && op.encodings) return Index{output.back().begin};
  if (is_any_of<Identity, Unary, Binary, Where, Cast, ScaleShift, Quantize, Dequantize, Lookup,
                MatMul, Reduce, Moments, LayerNorm, Softmax, SpaceToDepth, Gather, GatherElements,
                GridSample>(op)) {
    return Index{};
  }
  using Phase = std::optional<Index>;
  const Box& input = first_input;
  return std::visit(
      Overloaded{
          [&](const Conv& conv) -> Phase { return offsets(output, input, conv.window.strides); },
          [&](const Pool& pool) -> Phase { return offsets(output, input, pool.window.strides); },
          [&](const ConvTranspose& conv) -> Phase {
            return offsets(input, output, conv.window.strides);
          },
          [&](const DepthToSpace& shuffle) -> Phase {
            return offsets(input, output, {shuffle.block, shuffle.block});
          },
          [&](const Pad& pad) -> Phase { return pad_phase(pad, output, input); },
          [](const auto& /*other*/) -> Phase { return std::nullopt; }},
      op);
}

KernelKey kernel_key(const TaskList& list, std::span<const TaskCall> calls) {
  KernelKey key;
  const auto add = [&](const View& view) {
    key.numbers.append_range(view.shape());
    key.numbers.append_range(view.strides);
  };
  for (const TaskCall& call : calls) {
    key.numbers.push_back(static_cast<int64_t>(call.task));
    add(call.output.view);
    for (const std::optional<Placement>& input : call.inputs) {
      if (input) add(input->view);
    }
    const std::optional<Index> phase =
        kernel_phase(list.tasks[call.task].op, call.output.view.region,
                     call.inputs[0].value_or(Placement{}).view.region);
    key.numbers.append_range(phase.value_or(Index{}));
    key.serves_any_position = key.serves_any_position && phase;
  }
  return key;
}

}  // namespace convserve
