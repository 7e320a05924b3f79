#include "backends/cuda/pinned_pool.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "base/error.h"
#include "graph/shape.h"

namespace convserve::cuda {
namespace {

// Few sizes, so that blocks suit later transfers, and at most a quarter more than is needed.
int64_t block_size_for(int64_t bytes) {
  constexpr int64_t kPage = 4096;
  const int64_t step = std::max(static_cast<int64_t>(std::bit_floor<uint64_t>(bytes)) / 4, kPage);
  return std::max(ceil_divide(bytes, step) * step, kPage);
}

}  // namespace

std::shared_ptr<void> PinnedBudget::expect_return() {
  const std::scoped_lock lock(mutex_);
  ++expected_;
  return {this, [](PinnedBudget* budget) {
            const std::scoped_lock returning(budget->mutex_);
            ++budget->returns_;
            budget->returned_.notify_all();
          }};
}

uint64_t PinnedBudget::returns() const {
  const std::scoped_lock lock(mutex_);
  return returns_;
}

bool PinnedBudget::await_return(uint64_t seen) {
  std::unique_lock lock(mutex_);
  if (expected_ == seen) return false;
  returned_.wait(lock, [&] { return returns_ > seen; });
  return true;
}

Buffer PinnedPool::take(int64_t bytes) {
  const int64_t size = block_size_for(bytes);
  Block block = find_or_lock(size);
  std::byte* const data = block.pages.get();
  return {data, [this, block = std::move(block), size](std::byte* /*data*/) mutable {
            keep(std::move(block), size);
          }};
}

PinnedPool::Block PinnedPool::find_or_lock(int64_t size) {
  for (;;) {
    const uint64_t seen = budget_->returns();
    {
      const std::scoped_lock lock(mutex_);
      if (auto node = idle_.extract(size)) {
        idle_bytes_ -= size;
        return std::move(node.mapped());
      }
    }
    std::shared_ptr<void> claim;
    try {
      claim = budget_->claim(size);
    } catch (const Error& error) {
      if (drop_idle() || budget_->await_return(seen)) continue;
      throw error.within("pinned memory for a GPU's transfers");
    }
    return {std::move(claim), lock_pages_(size)};
  }
}

// In these two, freeing waits for the GPU, so it comes after the lock is released.

bool PinnedPool::drop_idle() {
  std::multimap<int64_t, Block> dropped;
  const std::scoped_lock lock(mutex_);
  dropped.swap(idle_);
  idle_bytes_ = 0;
  return !dropped.empty();
}

// The largest blocks make way, or a few large requests would leave later ones no room for good.
void PinnedPool::keep(Block block, int64_t size) {
  std::vector<Block> dropped;
  const std::scoped_lock lock(mutex_);
  idle_.emplace(size, std::move(block));
  for (idle_bytes_ += size; idle_bytes_ > budget_->most_idle_bytes();) {
    auto largest = idle_.extract(std::prev(idle_.end()));
    idle_bytes_ -= largest.key();
    dropped.push_back(std::move(largest.mapped()));
  }
}

}  // namespace convserve::cuda
