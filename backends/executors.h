#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <semaphore>

#include "backends/team.h"
#include "base/core_groups.h"

namespace convserve {

// How a device that computes on the host's processors gets them.
struct HostThreads {
  int count = 1;
  // Empty unless the machine has several.
  std::vector<NumaNode> nodes;
  // A fixed number of executors. Without it, their number and width follow the load.
  std::optional<int> executors;
  // Shared by devices that outnumber the threads: each piece of work takes a permit.
  std::shared_ptr<std::counting_semaphore<>> permits;
};

// Where an executor's threads come from, and how many it has.
struct Cores {
  size_t group = 0;
  int threads = 1;
};

// A CPU device's executors. An executor is a few cores that work on one thing: the thread that asks
// for it, and helpers from oneTBB's pool that join it in an arena. Helpers sleep when they find no
// work for some microseconds.
//
// It keeps no count of which cores are taken, which is for the engine to decide. Any thread may
// call it.
class Executors {
 public:
  explicit Executors(HostThreads threads);
  ~Executors();

  const std::vector<CoreGroup>& groups() const { return groups_; }
  // Whether each executor is a whole group.
  bool are_fixed() const { return threads_.executors.has_value(); }
  size_t most_at_once() const { return are_fixed() ? groups_.size() : threads_.count; }
  Cores widest() const;

  // Returns when `work` has, which runs on the calling thread. With `keeps_helpers` they are
  // woken at once, and stay awake through gaps of up to a millisecond until it ends, which suits a
  // run of many layers.
  void compute(Cores cores, const std::function<void(Team)>& work, bool keeps_helpers = false);
  // The same, for compiling kernels, which does not count as computing.
  void prepare(const std::function<void()>& work);

  int in_use() const { return in_use_; }
  int threads_in_use() const { return threads_in_use_; }
  int threads() const { return threads_.count; }
  // A second in which half of the threads compute counts as half a second.
  double busy_seconds() const { return busy_seconds_; }

 private:
  class Arena;

  void enter(Cores cores, bool keeps_helpers, const std::function<void()>& work);

  const HostThreads threads_;
  const std::vector<CoreGroup> groups_;
  std::atomic<int> in_use_ = 0;
  std::atomic<int> threads_in_use_ = 0;
  std::atomic<double> busy_seconds_ = 0;
  std::mutex mutex_;
  // By node and width.
  std::map<std::pair<const NumaNode*, int>, std::vector<std::unique_ptr<Arena>>> idle_;
};

}  // namespace convserve
