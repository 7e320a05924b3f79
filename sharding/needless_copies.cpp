#include "sharding/needless_copies.h"

#include <algorithm>
#include <set>

namespace convserve {
namespace {

template <class Function>
void for_each_placement(Task& task, const Function& function) {
  function(task.output);
  for (std::optional<Placement>& input : task.inputs) {
    if (input) function(*input);
  }
}

// Where `placement` lies once `from` has become `to`, if it is that or some of its channels.
std::optional<Placement> follow(Placement placement, const Placement& from, const Placement& to) {
  Shape shape = placement.view.whole;
  if (placement.view.strides != from.view.strides) return std::nullopt;
  if (placement.offset == from.offset && shape == from.view.whole) return to;
  const int64_t channel = placement.offset - from.offset;
  if (shape.size() < 3 || from.view.strides[1] != 1 || to.view.strides[1] != 1 || channel < 0 ||
      channel + shape[1] > from.view.whole[1]) {
    return std::nullopt;
  }
  shape[1] = from.view.whole[1];
  if (shape != from.view.whole) return std::nullopt;
  placement.storage = to.storage;
  placement.start_at(to.offset + channel);
  placement.view.strides = to.view.strides;
  return placement;
}

class CopyDropper {
 public:
  CopyDropper(const Graph& graph, TaskList list, bool is_banded, const Device& device)
      : graph_(graph),
        list_(std::move(list)),
        is_banded_(is_banded),
        device_(device),
        users_(list_.storages.size()) {
    for (size_t i = 0; i < list_.tasks.size(); ++i) {
      for_each_placement(list_.tasks[i],
                         [&](const Placement& placement) { users_[placement.storage].insert(i); });
    }
  }

  TaskList run() && {
    std::vector<bool> is_dropped;
    for (const Task& task : list_.tasks) {
      const size_t copy = is_dropped.size();
      const std::optional<Placement> source = task.is_copy() ? task.inputs[0] : std::nullopt;
      is_dropped.push_back(source &&
                           (move(copy, task.output, *source) || move(copy, *source, task.output)));
    }
    std::vector<Task> kept;
    for (size_t i = 0; i < is_dropped.size(); ++i) {
      if (!is_dropped[i]) kept.push_back(std::move(list_.tasks[i]));
    }
    list_.tasks = std::move(kept);
    return std::move(list_);
  }

 private:
  // Staging can always go. A row buffer can go if only the copy reads it, so that what writes it
  // can move at the copy's pace.
  bool suits_bands(size_t copy, const Placement& from, const Placement& to) const {
    const Storage& gone = list_.storage(from);
    const Storage& kept = list_.storage(to);
    if (kept.space != Space::Arena || kept.is_staging ||
        axes_in(gone, from.view) != axes_in(kept, to.view)) {
      return false;
    }
    const bool is_source = list_.tasks[copy].output.storage != from.storage;
    return std::ranges::all_of(users_[from.storage], [&](size_t user) {
      const Task& task = list_.tasks[user];
      const SplitAxes axes = list_.storage(task.output).axes;
      return user == copy || (!list_.meets_a_store(task) && axes == axes_in(gone, from.view) &&
                              (is_source ? task.output.storage == from.storage : gone.is_staging));
    });
  }

  bool takes_strides(const Task& task) const {
    TaskCall call{.inputs = task.inputs, .output = task.output};
    if (is_banded_) call = sample_band(list_, task);
    return device_.takes_strides(kernel_request(graph_, list_, task.op, call));
  }

  // Puts `to` in the place of `from` in all tasks but the copy, if that frees from's storage.
  bool move(size_t copy, const Placement& from, const Placement& to) {
    if (list_.storage(from).space != Space::Arena || from.storage == to.storage ||
        list_.storage(to).space == Space::Constant ||
        (is_banded_ && !suits_bands(copy, from, to))) {
      return false;
    }
    std::vector<std::pair<size_t, Task>> changed;
    for (const size_t user : users_[from.storage]) {
      if (user == copy) continue;
      Task& task = changed.emplace_back(user, list_.tasks[user]).second;
      task.is_strided = true;
      bool sees_the_same = true;
      for_each_placement(task, [&](Placement& placement) {
        if (placement.storage != from.storage) return;
        const std::optional<Placement> moved = follow(placement, from, to);
        sees_the_same = sees_the_same && moved;
        placement = moved.value_or(placement);
      });
      if (!sees_the_same || !takes_strides(task)) return false;
    }
    for (auto& [user, task] : changed) {
      list_.tasks[user] = std::move(task);
      users_[to.storage].insert(user);
    }
    users_[to.storage].erase(copy);
    return true;
  }

  const Graph& graph_;
  TaskList list_;
  const bool is_banded_;
  const Device& device_;
  // For each storage, the tasks that read or write it.
  std::vector<std::set<size_t>> users_;
};

}  // namespace

TaskList drop_needless_copies(const Graph& graph, TaskList list, bool is_banded,
                              const Device& device) {
  return CopyDropper(graph, std::move(list), is_banded, device).run();
}

}  // namespace convserve
