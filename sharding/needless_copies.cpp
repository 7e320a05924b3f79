#include "sharding/needless_copies.h"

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
  placement.offset = to.offset + channel;
  placement.view.strides = to.view.strides;
  return placement;
}

class CopyDropper {
 public:
  CopyDropper(const Graph& graph, const Device& device, Schedule& schedule)
      : graph_(graph), device_(device), schedule_(schedule), users_(schedule.storages.size()) {
    for (size_t i = 0; i < schedule.tasks.size(); ++i) {
      for_each_placement(schedule.tasks[i],
                         [&](const Placement& placement) { users_[placement.storage].insert(i); });
    }
  }

  void run() && {
    std::vector<bool> is_dropped;
    for (const Task& task : schedule_.tasks) {
      const size_t copy = is_dropped.size();
      const std::optional<Placement> source =
          is_any_of<Identity>(task.op) ? task.inputs[0] : std::nullopt;
      is_dropped.push_back(source &&
                           (move(copy, task.output, *source) || move(copy, *source, task.output)));
    }
    std::vector<Task> kept;
    for (size_t i = 0; i < is_dropped.size(); ++i) {
      if (!is_dropped[i]) kept.push_back(std::move(schedule_.tasks[i]));
    }
    schedule_.tasks = std::move(kept);
  }

 private:
  // Puts `to` in the place of `from` in all tasks but the copy, if that frees from's storage.
  bool move(size_t copy, const Placement& from, const Placement& to) {
    Storage& storage = schedule_.storages[from.storage];
    if (storage.space != Space::Arena || from.storage == to.storage ||
        schedule_.storages[to.storage].space == Space::Constant) {
      return false;
    }
    std::vector<std::pair<size_t, Task>> changed;
    for (const size_t user : users_[from.storage]) {
      if (user == copy) continue;
      Task& task = changed.emplace_back(user, schedule_.tasks[user]).second;
      bool sees_the_same = true;
      for_each_placement(task, [&](Placement& placement) {
        if (placement.storage != from.storage) return;
        const std::optional<Placement> moved = follow(placement, from, to);
        sees_the_same = sees_the_same && moved;
        placement = moved.value_or(placement);
      });
      if (!sees_the_same || !device_.takes_strides(kernel_request(graph_, schedule_, task))) {
        return false;
      }
    }
    for (auto& [user, task] : changed) {
      schedule_.tasks[user] = std::move(task);
      users_[to.storage].insert(user);
    }
    users_[to.storage].erase(copy);
    storage.bytes = 0;
    return true;
  }

  const Graph& graph_;
  const Device& device_;
  Schedule& schedule_;
  // For each storage, the tasks that read or write it.
  std::vector<std::set<size_t>> users_;
};

}  // namespace

void drop_needless_copies(const Graph& graph, const Device& device, Schedule& schedule) {
  CopyDropper(graph, device, schedule).run();
}

}  // namespace convserve
