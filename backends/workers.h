#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace convserve {

// Threads that take tasks in order of arrival, and finish those that are left when destroyed.
class Workers {
 public:
  // It must not throw.
  using Task = std::move_only_function<void()>;

  // Starts a thread whenever none is free, for tasks that wait for one another.
  static constexpr int kAsManyAsNeeded = 0;

  explicit Workers(int count);

  void post(Task task);

 private:
  void add_thread();
  void work(const std::stop_token& stop);

  const bool grows_;
  size_t idle_ = 0;
  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<Task> tasks_;
  std::vector<std::jthread> threads_;
};

}  // namespace convserve
