#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/device.h"
#include "sharding/axes.h"

namespace convserve {

enum class Space : uint8_t { Arena, Store, Constant };

// A dense tensor that one or more values are views of. A whole pass holds all of it. A banded pass
// holds a few of its rows in a row buffer, and a tiled segment fewer still.
struct Storage {
  Space space = Space::Arena;
  // Which store, or for a constant which node.
  size_t index = 0;
  TensorType type;
  AxisOrder order;
  // None in a whole pass.
  SplitAxes axes;
  // In a banded pass: it is a copy for one kernel's sake, and holds only what that reads or writes.
  bool is_staging = false;

  View view() const { return View::dense(type, order); }
};

struct Placement {
  size_t storage = 0;
  // In elements, from the start of the storage or of what is held of it.
  int64_t offset = 0;
  View view;
  // As in Operand.
  bool is_aligned = true;

  // In its whole storage. A band's rows count as aligned if the whole tensor's start is.
  void start_at(int64_t element) {
    offset = element;
    is_aligned = offset * size_of(view.dtype) % 16 == 0;
  }
};

// One kernel's work, on whole tensors. An Identity is a copy. In a banded pass, a copy from or to a
// store is a transfer.
struct Task {
  Op op;
  // The node that it computes or copies for.
  ValueId node = 0;
  std::vector<std::optional<Placement>> inputs;
  Placement output;
  // For each input: whether the device asked for it to be dense.
  std::vector<bool> wants_dense;
  // Its layouts are not those that the device asked for, but ones that it takes.
  bool is_strided = false;

  bool is_copy() const { return is_any_of<Identity>(op); }
};

// The order of a pass's work and every tensor's layout, before kernels and addresses are chosen.
struct TaskList {
  std::vector<Storage> storages;
  std::vector<Task> tasks;

  const Storage& storage(const Placement& placement) const { return storages[placement.storage]; }
  // The rows and columns of a view that a banded pass holds.
  SplitAxes axes_of(const Placement& placement) const;
  bool meets_a_store(const Task& task) const;
};

// A task on a region of its output. Each input's region is what that reads.
struct TaskCall {
  size_t task = 0;
  std::vector<std::optional<Placement>> inputs;
  Placement output;
};

// The rows and columns of an image, [N, C, H, W].
constexpr SplitAxes kImageAxes{2, 3};

// Zero for a copy, whatever its node computes.
double multiply_adds(const Graph& graph, const Task& task);

// The box of one of the task's inputs that a box of its output reads.
Box box_read(const Task& task, size_t input, const Box& output);

// The box that each of some tasks must write, for the last one's storage to get these rows and
// columns. Any other storage that they write is for staging, or else an image that only they use.
std::vector<Box> boxes_written(const TaskList& list, std::span<const size_t> tasks,
                               const SplitAxes& axes, Interval rows, Interval columns);

// Which of a view's axes are the storage's rows and columns. None unless it keeps both as they are.
std::optional<SplitAxes> axes_in(const Storage& storage, const View& view);

// A box of a placement, which lies inside its region.
Placement part_of(Placement placement, const Box& box);
// The same, where only the box `held` of its storage is in memory, densely.
Placement part_within(const Storage& storage, const Box& held, Placement placement, const Box& box);

TaskCall whole_call(const TaskList& list, size_t task);
// A call on a part of its output's region.
TaskCall part_of(TaskCall call, const Task& task, const Box& output);
// A task of a banded pass on a few rows, to ask a device about.
TaskCall sample_band(const TaskList& list, const Task& task);

KernelRequest kernel_request(const Graph& graph, const TaskList& list, const Op& op,
                             const TaskCall& call);

// Two regions of a task can share a kernel if their views' extents and strides agree, and this
// does too. None if a kernel serves only the position that it was compiled for.
std::optional<Index> kernel_phase(const Op& op, const Box& output, const Box& first_input);

struct KernelKey {
  Index numbers;
  // If not, calls can share a kernel only if they also have the same position.
  bool serves_any_position = true;
};
KernelKey kernel_key(const TaskList& list, std::span<const TaskCall> calls);

}  // namespace convserve
