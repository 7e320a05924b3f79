#include "backends/cuda/nvidia/peer_copy.h"

#include "backends/cuda/nvidia/runtime.h"
#include "graph/copy.h"

namespace convserve::cuda {
namespace {

int gpu_holding(const std::byte* address) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, address), "find a buffer's GPU");
  return attributes.device;
}

}  // namespace

void enable_peer_access(int index, int peer) {
  int can_access = 0;
  if (peer != index) check(cudaDeviceCanAccessPeer(&can_access, index, peer), "ask about a peer");
  if (can_access == 0) return;
  use_gpu(index);
  // It may be enabled already, or the GPU may have all the peers that it can. Copies work anyway.
  if (cudaDeviceEnablePeerAccess(peer, 0) != cudaSuccess) cudaGetLastError();
}

void copy_between_gpus(const View& from, const std::byte* source, const View& to, std::byte* target,
                       cudaStream_t stream) {
  cudaMemcpy3DPeerParms copy{};
  copy.srcDevice = gpu_holding(source);
  copy.dstDevice = gpu_holding(target);
  for_each_rectangle(from, to, INT32_MAX, [&](const Rectangle& part) {
    const auto pitched = [&](const std::byte* first, int64_t pitch) {
      return cudaPitchedPtr{const_cast<std::byte*>(first), static_cast<size_t>(pitch),
                            static_cast<size_t>(part.row_bytes), static_cast<size_t>(part.rows)};
    };
    if (part.rows == 1) {
      check(
          cudaMemcpyPeerAsync(target + part.target_offset, copy.dstDevice,
                              source + part.source_offset, copy.srcDevice, part.row_bytes, stream),
          "copy from another GPU");
      return;
    }
    copy.srcPtr = pitched(source + part.source_offset, part.source_pitch);
    copy.dstPtr = pitched(target + part.target_offset, part.target_pitch);
    copy.extent = {static_cast<size_t>(part.row_bytes), static_cast<size_t>(part.rows), 1};
    check(cudaMemcpy3DPeerAsync(&copy, stream), "copy rows from another GPU");
  });
}

}  // namespace convserve::cuda
