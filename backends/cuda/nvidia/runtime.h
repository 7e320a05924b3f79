#pragma once

#include <cuda_runtime_api.h>

#include <memory>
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
  return {object, [index, destroy = std::move(destroy)](T* owned) {
            cudaSetDevice(index);
            destroy(owned);
          }};
}

using EventHandle = std::shared_ptr<CUevent_st>;
using StreamHandle = std::shared_ptr<CUstream_st>;

// These five are on the current GPU.
StreamHandle make_stream();
EventHandle record_event(const StreamHandle& stream, unsigned flags = cudaEventDisableTiming);
void wait_for(const StreamHandle& stream, const EventHandle& event);
// Either side may be on the host.
void copy_bytes(const std::byte* source, std::byte* target, int64_t bytes,
                const StreamHandle& stream);

// Page-locked host memory, which the kernels of every GPU can address.
Buffer lock_pages(int64_t bytes);

}  // namespace convserve::cuda
