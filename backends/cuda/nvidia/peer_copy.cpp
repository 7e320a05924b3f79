#include "backends/cuda/nvidia/peer_copy.h"

#include "backends/cuda/nvidia/launch.h"
#include "backends/cuda/walks.h"
#include "graph/copy.h"

namespace convserve::cuda {

bool enable_peer_access(int index, int peer) {
  use_gpu(index);
  int can_access = 0;
  check(cudaDeviceCanAccessPeer(&can_access, index, peer), "ask about a peer");
  if (can_access == 0) return false;
  // The GPU may have all the peers that it can.
  const cudaError_t status = cudaDeviceEnablePeerAccess(peer, 0);
  bool is_enabled = status == cudaSuccess || status == cudaErrorPeerAccessAlreadyEnabled;
  // That does not cover the peer's pool, if it has one.
  if (cudaMemPool_t pool = nullptr;
      is_enabled && cudaDeviceGetDefaultMemPool(&pool, peer) == cudaSuccess) {
    const cudaMemAccessDesc access{.location = {.type = cudaMemLocationTypeDevice, .id = index},
                                   .flags = cudaMemAccessFlagsProtReadWrite};
    is_enabled = cudaMemPoolSetAccess(pool, &access, 1) == cudaSuccess;
  }
  cudaGetLastError();
  return is_enabled;
}

int gpu_holding(const std::byte* address) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, address), "find a buffer's GPU");
  return attributes.device;
}

void copy_between_gpus(const PeerCopy& peer_copy, cudaStream_t stream) {
  const auto& [from, source, to, target] = peer_copy;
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

void HostStaging::add_peer(int peer) {
  use_gpu(peer);
  if (!has_peer(peer)) streams_.emplace(peer, make_stream());
  use_gpu(index_);
}

void HostStaging::copy(const PeerCopy& copy, bool is_to_peer, std::byte* pinned,
                       const StreamHandle& stream) {
  const View staged = View::dense({copy.to.dtype, copy.to.shape()}, copy.to.memory_order());
  const Functor write = copy_functor(copy.from, copy.source, staged, pinned);
  const Functor read = copy_functor(staged, pinned, copy.to, copy.target);
  const auto launch = [](const Functor& functor, const StreamHandle& on) {
    check(launch_functor(functor, on.get()), "launch a copy through the host");
  };
  const int peer = gpu_holding(is_to_peer ? copy.target : copy.source);
  const StreamHandle& peer_stream = streams_.at(peer);

  if (is_to_peer) launch(write, stream);
  const EventHandle ready = record_event(stream);
  use_gpu(peer);
  wait_for(peer_stream, ready);
  launch(is_to_peer ? read : write, peer_stream);
  const EventHandle done = record_event(peer_stream);
  use_gpu(index_);
  wait_for(stream, done);
  if (!is_to_peer) launch(read, stream);
}

void HostStaging::synchronize() const {
  for (const auto& [peer, stream] : streams_) cudaStreamSynchronize(stream.get());
}

}  // namespace convserve::cuda
