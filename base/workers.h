#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace convserve {

using Clock = std::chrono::steady_clock;

// Threads that take each owner's tasks in order of arrival, and the owners in rotation. They finish
// the tasks that are due when destroyed.
class Workers {
 public:
  // It must not throw.
  using Task = std::move_only_function<void()>;

  // Starts a thread whenever none is free, for tasks that wait for one another.
  static constexpr int kAsManyAsNeeded = 0;

  explicit Workers(int count);

  void post(Task task, const std::string& owner = {});
  // Only for a fixed number of threads. The task is dropped if they stop first.
  void post_at(Clock::time_point time, Task task);

 private:
  struct Queue {
    std::string owner;
    std::deque<Task> tasks;
  };

  void add_thread();
  void push(Task task, const std::string& owner);
  void work(const std::stop_token& stop);
  // None once it is to stop.
  Task next_task(const std::stop_token& stop);

  const bool grows_;
  size_t idle_ = 0;
  std::mutex mutex_;
  std::condition_variable_any posted_;
  // None is empty.
  std::list<Queue> queues_;
  size_t queued_ = 0;
  std::multimap<Clock::time_point, Task> later_;
  std::vector<std::jthread> threads_;
};

}  // namespace convserve
