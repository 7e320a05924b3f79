#include "base/workers.h"

#include <algorithm>

namespace convserve {

Workers::Workers(int count) : grows_(count == kAsManyAsNeeded) {
  for (int i = 0; i < count; ++i) add_thread();
}

void Workers::add_thread() {
  threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

void Workers::push(Task task, const std::string& owner) {
  const auto found = std::ranges::find(queues_, owner, &Queue::owner);
  (found != queues_.end() ? *found : queues_.emplace_back(owner)).tasks.push_back(std::move(task));
  ++queued_;
}

void Workers::post(Task task, const std::string& owner) {
  // Held to the end, since the task may let the owner destroy this.
  const std::scoped_lock lock(mutex_);
  if (grows_ && idle_ <= queued_) add_thread();
  push(std::move(task), owner);
  posted_.notify_one();
}

void Workers::post_at(Clock::time_point time, Task task) {
  const std::scoped_lock lock(mutex_);
  later_.emplace(time, std::move(task));
  posted_.notify_all();
}

Workers::Task Workers::next_task(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  ++idle_;
  const auto soonest = [&] {
    return later_.empty() ? Clock::time_point::max() : later_.begin()->first;
  };
  for (;;) {
    if (!later_.empty() && !stop.stop_requested() && soonest() <= Clock::now()) {
      push(std::move(later_.extract(later_.begin()).mapped()), {});
    }
    if (queued_ > 0) break;
    if (stop.stop_requested()) return nullptr;
    const Clock::time_point until = soonest();
    const auto has_news = [&] { return queued_ > 0 || soonest() != until; };
    later_.empty() ? posted_.wait(lock, stop, has_news)
                   : posted_.wait_until(lock, stop, until, has_news);
  }
  --idle_;
  --queued_;
  std::deque<Task>& tasks = queues_.front().tasks;
  Task task = std::move(tasks.front());
  tasks.pop_front();
  tasks.empty() ? queues_.pop_front() : queues_.splice(queues_.end(), queues_, queues_.begin());
  return task;
}

void Workers::work(const std::stop_token& stop) {
  while (Task task = next_task(stop)) task();
}

}  // namespace convserve
