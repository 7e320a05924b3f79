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

// Owns something that was made on the current GPU, and makes that GPU current to destroy it. The
// libraries' handles require this, and on a new thread CUDA would otherwise start up GPU 0.
template <class T, class Destroy>
std::shared_ptr<T> own(T* object, Destroy destroy) {
  int index = 0;
  cudaGetDevice(&index);
  return {object, [index, destroy](T* owned) {
            cudaSetDevice(index);
            destroy(owned);
          }};
}

using EventHandle = std::shared_ptr<CUevent_st>;
using StreamHandle = std::shared_ptr<CUstream_st>;

// These four are on the current GPU.
StreamHandle make_stream();
EventHandle record_event(const StreamHandle& stream, unsigned flags = cudaEventDisableTiming);
void wait_for(const StreamHandle& stream, const EventHandle& event);
// Either side may be on the host.
void copy_bytes(const std::byte* source, std::byte* target, int64_t bytes,
                const StreamHandle& stream);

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
  // It must outlive the buffer, which kernels can address too.
  Buffer take(int64_t bytes);

 private:
  void keep(Buffer block, int64_t size);

  std::mutex mutex_;
  std::multimap<int64_t, Buffer> idle_;
  int64_t idle_bytes_ = 0;
};

}  // namespace convserve::cuda
