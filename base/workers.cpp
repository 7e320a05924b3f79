#include "base/workers.h"

namespace convserve {

Workers::Workers(int count) : grows_(count == kAsManyAsNeeded) {
  for (int i = 0; i < count; ++i) add_thread();
}

void Workers::add_thread() {
  threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

void Workers::post(Task task) {
  // Held to the end, since the task may let the owner destroy this.
  const std::scoped_lock lock(mutex_);
  if (grows_ && idle_ <= tasks_.size()) add_thread();
  tasks_.push_back(std::move(task));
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
      tasks_.push_back(std::move(later_.extract(later_.begin()).mapped()));
    }
    if (!tasks_.empty()) break;
    if (stop.stop_requested()) return nullptr;
    const Clock::time_point until = soonest();
    const auto has_news = [&] { return !tasks_.empty() || soonest() != until; };
    later_.empty() ? posted_.wait(lock, stop, has_news)
                   : posted_.wait_until(lock, stop, until, has_news);
  }
  --idle_;
  Task task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

void Workers::work(const std::stop_token& stop) {
  while (Task task = next_task(stop)) task();
}

}  // namespace convserve
