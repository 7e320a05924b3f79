#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

namespace convserve {

// Device memory, which is given back when the last copy goes.
using Buffer = std::shared_ptr<std::byte>;

// Counts one device's memory against its limit. It must outlive its buffers.
class DeviceMemory {
 public:
  using Allocator = std::function<Buffer(int64_t bytes)>;

  DeviceMemory(int64_t limit, Allocator allocator, int kept_leases = 1)
      : limit_(limit), allocator_(std::move(allocator)), kept_leases_(kept_leases) {}

  // Throws DeviceFull if it would pass the limit.
  Buffer allocate(int64_t bytes);
  // Like allocate(), but the memory is kept afterwards for the next lease, which spares each run
  // the cost of fresh pages.
  Buffer lease(int64_t bytes);
  // Gives back what is kept for the next lease.
  void drop_idle();

  int64_t limit() const { return limit_; }
  int64_t used() const;
  int64_t peak() const;

 private:
  const int64_t limit_;
  const Allocator allocator_;
  const int kept_leases_;
  // Recursive, because dropping the idle block under the lock gives its bytes back.
  mutable std::recursive_mutex mutex_;
  int64_t used_ = 0;
  int64_t peak_ = 0;
  // By size.
  std::multimap<int64_t, Buffer> idle_;
};

// Pages of host memory, straight from the kernel so that freeing them returns them.
Buffer allocate_host_pages(int64_t bytes);

}  // namespace convserve
