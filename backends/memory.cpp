#include "backends/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "graph/shape.h"

namespace convserve {
namespace {

constexpr int64_t kLargestIdleBlock = int64_t{1} << 30;

// A buffer that calls `release` once it is no longer used.
template <class Release>
Buffer with_release(Buffer buffer, Release release) {
  std::byte* const data = buffer.get();
  return {data,
          [held = std::move(buffer), release](std::byte*) mutable { release(std::move(held)); }};
}

std::byte* map_pages(int64_t length) {
  void* pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  // Only advice: without huge pages the memory works the same, with more TLB misses.
  madvise(pages, length, MADV_HUGEPAGE);
  return static_cast<std::byte*>(pages);
}

// Gives out neighbouring pieces of one mapping, so that layers whose weights are smaller than a
// huge page share such pages. Each piece is unmapped by itself, and its place is never used again.
class PageRun {
 public:
  static constexpr int64_t kLongestPiece = 16 << 20;

  std::byte* take(int64_t length) {
    constexpr int64_t kRunBytes = 4 * kLongestPiece;
    const std::scoped_lock lock(mutex_);
    if (std::ssize(rest_) < length) {
      const std::span fresh(map_pages(kRunBytes), kRunBytes);
      if (!rest_.empty()) munmap(rest_.data(), rest_.size());
      rest_ = fresh;
    }
    return std::exchange(rest_, rest_.subspan(length)).data();
  }

 private:
  std::mutex mutex_;
  std::span<std::byte> rest_;
};

}  // namespace

Buffer DeviceMemory::allocate(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (bytes > limit_ - used_) idle_.clear();
  if (bytes > limit_ - used_) {
    fail(Code::DeviceFull,
         "needs {} more, but {} of the device's {} is in use; raise --device-memory-limit",
         format_bytes(bytes), format_bytes(used_), format_bytes(limit_));
  }
  Buffer buffer;
  try {
    buffer = allocator_(bytes);
  } catch (const std::exception&) {
    // Another process may have taken what the limit promises.
    if (idle_.empty()) throw;
    idle_.clear();
    buffer = allocator_(bytes);
  }
  used_ += bytes;
  peak_ = std::max(peak_, used_);
  return with_release(std::move(buffer), [this, bytes](Buffer held) {
    held.reset();
    const std::scoped_lock release_lock(mutex_);
    used_ -= bytes;
  });
}

Buffer DeviceMemory::lease(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  Buffer buffer;
  if (const auto block = idle_.lower_bound(bytes); block != idle_.end()) {
    bytes = block->first;
    buffer = std::move(idle_.extract(block).mapped());
  } else {
    idle_.clear();
    buffer = allocate(bytes);
  }
  return with_release(std::move(buffer), [this, bytes](Buffer held) {
    const std::scoped_lock release_lock(mutex_);
    if (bytes <= kLargestIdleBlock) idle_.emplace(bytes, std::move(held));
    if (std::ssize(idle_) > kept_leases_) idle_.erase(idle_.begin());
  });
}

void DeviceMemory::drop_idle() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
}

int64_t DeviceMemory::used() const {
  const std::scoped_lock lock(mutex_);
  return used_;
}

int64_t DeviceMemory::peak() const {
  const std::scoped_lock lock(mutex_);
  return peak_;
}

Buffer allocate_host_pages(int64_t bytes) {
  static PageRun run;
  static const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t length = ceil_divide(std::max<int64_t>(bytes, 1), page) * page;
  return {length <= PageRun::kLongestPiece ? run.take(length) : map_pages(length),
          [length](std::byte* data) { munmap(data, length); }};
}

}  // namespace convserve
