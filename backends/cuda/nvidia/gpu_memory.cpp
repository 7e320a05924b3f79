#include "backends/cuda/nvidia/gpu_memory.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/text.h"

namespace convserve::cuda {
namespace {

// Every device's blocks. All GPUs share one space of addresses.
class Blocks {
 public:
  struct Entry {
    int64_t bytes = 0;
    const GpuMemory* owner = nullptr;
    std::weak_ptr<std::byte> buffer;
  };

  void add(const Buffer& buffer, int64_t bytes, const GpuMemory* owner) {
    const std::scoped_lock lock(mutex_);
    entries_[buffer.get()] = {bytes, owner, buffer};
  }

  void remove(const std::byte* first) {
    const std::scoped_lock lock(mutex_);
    entries_.erase(first);
  }

  Entry at(const std::byte* address) const {
    const std::scoped_lock lock(mutex_);
    const auto next = entries_.upper_bound(address);
    if (next == entries_.begin()) return {};
    const auto& [first, entry] = *std::prev(next);
    return address < first + entry.bytes ? entry : Entry{};
  }

  std::vector<Buffer> of(const GpuMemory* owner) const {
    std::vector<Buffer> buffers;
    const std::scoped_lock lock(mutex_);
    for (const auto& [first, entry] : entries_) {
      if (entry.owner == owner) buffers.push_back(entry.buffer.lock());
    }
    return buffers;
  }

 private:
  mutable std::mutex mutex_;
  std::map<const std::byte*, Entry> entries_;
};

Blocks& blocks() {
  static Blocks all;
  return all;
}

}  // namespace

GpuMemory::GpuMemory(int index, bool uses_pool) : index_(index) {
  if (!uses_pool) return;
  check(cudaDeviceGetDefaultMemPool(&pool_, index), "find the memory pool");
  // By default it would give all back at each wait. The device's limit bounds what it can gather.
  uint64_t kept_bytes = UINT64_MAX;
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
        "set up the memory pool");
}

Buffer GpuMemory::allocate(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 1);
  const bool is_pooled = pool_ != nullptr;
  const std::string what = "allocate " + format_bytes(bytes);
  use_gpu(index_);
  void* memory = nullptr;
  const cudaError_t status =
      is_pooled ? cudaMallocAsync(&memory, bytes, stream_.get()) : cudaMalloc(&memory, bytes);
  // The pool may have grown by all that was free before it gave up.
  if (status == cudaErrorMemoryAllocation) trim();
  check(status, what);
  Buffer buffer =
      own(static_cast<std::byte*>(memory), [is_pooled, stream = stream_](std::byte* block) {
        blocks().remove(block);
        is_pooled ? cudaFreeAsync(block, stream.get()) : cudaFree(block);
      });
  blocks().add(buffer, bytes, this);
  if (is_pooled) check(cudaStreamSynchronize(stream_.get()), what);
  return buffer;
}

// Only advice. The pool lets a block go only once the host has seen that it was freed.
void GpuMemory::trim() {
  if (pool_ == nullptr) return;
  cudaSetDevice(index_);
  cudaStreamSynchronize(stream_.get());
  cudaMemPoolTrimTo(pool_, 0);
}

bool GpuMemory::owns(const std::byte* address) const { return blocks().at(address).owner == this; }

std::vector<Buffer> GpuMemory::live_blocks() const { return blocks().of(this); }

Buffer GpuMemory::block_at(const std::byte* address) { return blocks().at(address).buffer.lock(); }

}  // namespace convserve::cuda
