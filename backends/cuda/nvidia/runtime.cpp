#include "backends/cuda/nvidia/runtime.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "graph/error.h"
#include "graph/text.h"

namespace convserve::cuda {

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  // Clears it, unless it is sticky.
  cudaGetLastError();
  fail(status == cudaErrorMemoryAllocation ? Code::DeviceFull : Code::Internal,
       "CUDA could not {}: {}", what, cudaGetErrorString(status));
}

void use_gpu(int index) { check(cudaSetDevice(index), "select the GPU"); }

StreamHandle make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return own(stream, cudaStreamDestroy);
}

// An event may be destroyed before it is reached; the waits already queued for it still hold.
EventHandle record_event(const StreamHandle& stream, unsigned flags) {
  cudaEvent_t made = nullptr;
  check(cudaEventCreateWithFlags(&made, flags), "make an event");
  EventHandle event = own(made, cudaEventDestroy);
  check(cudaEventRecord(made, stream.get()), "record an event");
  return event;
}

void wait_for(const StreamHandle& stream, const EventHandle& event) {
  check(cudaStreamWaitEvent(stream.get(), event.get(), 0), "wait for an event");
}

void copy_bytes(const std::byte* source, std::byte* target, int64_t bytes,
                const StreamHandle& stream) {
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream.get()), "transfer");
}

Buffer GpuMemory::allocate(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 1);
  use_gpu(index_);
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "allocate " + format_bytes(bytes));
  Buffer buffer = own(static_cast<std::byte*>(memory), [this](std::byte* block) {
    const std::scoped_lock lock(mutex_);
    blocks_.erase(block);
    cudaFree(block);
  });
  const std::scoped_lock lock(mutex_);
  blocks_[buffer.get()] = bytes;
  return buffer;
}

bool GpuMemory::owns(const std::byte* address) const {
  const std::scoped_lock lock(mutex_);
  auto block = blocks_.upper_bound(address);
  if (block == blocks_.begin()) return false;
  --block;
  return address < block->first + block->second;
}

Buffer PinnedPool::take(int64_t bytes) {
  const auto size = static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(bytes, 4096)));
  const std::scoped_lock lock(mutex_);
  Buffer block;
  if (auto node = idle_.extract(size)) {
    block = std::move(node.mapped());
    idle_bytes_ -= size;
  } else {
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, size, cudaHostAllocPortable | cudaHostAllocMapped),
          "lock " + format_bytes(size));
    block = own(static_cast<std::byte*>(memory), cudaFreeHost);
  }
  return {block.get(), [this, block, size](std::byte* /*data*/) { keep(block, size); }};
}

// The largest blocks make way, or a few large requests would leave later ones no room for good.
void PinnedPool::keep(Buffer block, int64_t size) {
  constexpr int64_t kMostIdleBytes = int64_t{1} << 30;
  // Freeing waits for the GPU, so it comes after the lock is released.
  std::vector<Buffer> dropped;
  const std::scoped_lock lock(mutex_);
  idle_.emplace(size, std::move(block));
  for (idle_bytes_ += size; idle_bytes_ > kMostIdleBytes;) {
    auto largest = idle_.extract(std::prev(idle_.end()));
    idle_bytes_ -= largest.key();
    dropped.push_back(std::move(largest.mapped()));
  }
}

}  // namespace convserve::cuda
