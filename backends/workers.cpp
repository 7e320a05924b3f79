#include "backends/workers.h"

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

void Workers::work(const std::stop_token& stop) {
  for (;;) {
    std::unique_lock lock(mutex_);
    ++idle_;
    if (!posted_.wait(lock, stop, [&] { return !tasks_.empty(); })) return;
    --idle_;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace convserve
