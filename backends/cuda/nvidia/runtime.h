#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <mutex>
#include <string_view>

#include "backends/memory.h"

// The CUDA runtime's objects, each with an owner.
namespace convserve::cuda {

// Lack of memory is DeviceFull, which fails one request.
void check(cudaError_t status, std::string_view what);

// Every call that touches a GPU comes after this, since threads serve several.
void use_gpu(int index);

using EventHandle = std::shared_ptr<CUevent_st>;
using StreamHandle = std::shared_ptr<CUstream_st>;

// These three are on the current GPU.
StreamHandle make_stream();
EventHandle record_event(const StreamHandle& stream, unsigned flags = cudaEventDisableTiming);
void wait_for(const StreamHandle& stream, const EventHandle& event);

// One device's memory. It knows its own blocks, since two devices may share a GPU.
class GpuMemory {
 public:
  explicit GpuMemory(int index) : index_(index) {}

  // It must outlive the buffer.
  Buffer allocate(int64_t bytes);
  bool owns(const std::byte* address) const;

 private:
  int index_;
  mutable std::mutex mutex_;
  std::map<const std::byte*, int64_t> blocks_;
};

// Page-locked host memory, which a GPU copies to and from by itself. Locking is slow, so blocks are
// used again.
class PinnedPool {
 public:
  // It must outlive the buffer.
  Buffer take(int64_t bytes);

 private:
  std::mutex mutex_;
  std::multimap<int64_t, Buffer> idle_;
  int64_t idle_bytes_ = 0;
};

}  // namespace convserve::cuda
