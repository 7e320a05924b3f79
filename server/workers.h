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

  explicit Workers(int count);

  void post(Task task);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<Task> tasks_;
  std::vector<std::jthread> threads_;
};

}  // namespace convserve
