#include "backends/cuda/nvidia/runtime.h"

#include "base/error.h"
#include "base/text.h"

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

Buffer lock_pages(int64_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
        "lock " + format_bytes(bytes));
  return own(static_cast<std::byte*>(memory), cudaFreeHost);
}

}  // namespace convserve::cuda
