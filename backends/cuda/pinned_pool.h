#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "backends/memory.h"

// Page-locked host memory, which a GPU copies to and from by itself.
namespace convserve::cuda {

// The limit that all GPUs' pinned memory counts against. Any thread may use it.
class PinnedBudget {
 public:
  // Throws if the bytes have no room. They count until the result goes.
  using Claimer = std::function<std::shared_ptr<void>(int64_t bytes)>;

  // With no limit.
  PinnedBudget() = default;
  PinnedBudget(Claimer claimer, int64_t most_idle_bytes)
      : claimer_(std::move(claimer)), most_idle_bytes_(most_idle_bytes) {}

  std::shared_ptr<void> claim(int64_t bytes) const { return claimer_ ? claimer_(bytes) : nullptr; }
  // For each GPU.
  int64_t most_idle_bytes() const { return most_idle_bytes_; }

  // A stream holds the result while a GPU works on a turn, whose memory will then come back.
  std::shared_ptr<void> expect_return();
  uint64_t returns() const;
  // Waits until there have been more than `seen`. False, at once, if none is expected.
  bool await_return(uint64_t seen);

 private:
  Claimer claimer_;
  int64_t most_idle_bytes_ = int64_t{1} << 30;
  mutable std::mutex mutex_;
  std::condition_variable returned_;
  uint64_t expected_ = 0;
  uint64_t returns_ = 0;
};

// One GPU's pinned memory. Locking is slow, so blocks are used again.
class PinnedPool {
 public:
  PinnedPool(std::shared_ptr<PinnedBudget> budget, DeviceMemory::Allocator lock_pages)
      : budget_(std::move(budget)), lock_pages_(std::move(lock_pages)) {}

  // It must outlive the buffer, which kernels can address too. If the budget has no room, it gives
  // up its idle blocks and waits for the turns that are under way, and only then throws.
  Buffer take(int64_t bytes);
  // False if it had none.
  bool drop_idle();
  PinnedBudget& budget() const { return *budget_; }

 private:
  struct Block {
    std::shared_ptr<void> claim;
    Buffer pages;
  };

  Block find_or_lock(int64_t size);
  void keep(Block block, int64_t size);

  std::shared_ptr<PinnedBudget> budget_;
  DeviceMemory::Allocator lock_pages_;
  std::mutex mutex_;
  std::multimap<int64_t, Block> idle_;
  int64_t idle_bytes_ = 0;
};

}  // namespace convserve::cuda
