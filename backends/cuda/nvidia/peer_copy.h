#pragma once

#include <map>

#include "backends/cuda/nvidia/runtime.h"
#include "graph/layout.h"

namespace convserve::cuda {

// As Library::connect().
bool enable_peer_access(int index, int peer);

int gpu_holding(const std::byte* address);

// The two sides are in different devices' memory.
struct PeerCopy {
  View from;
  const std::byte* source;
  View to;
  std::byte* target;
};

// With CUDA's own peer copies. Without peer access, the driver goes through the host.
void copy_between_gpus(const PeerCopy& copy, cudaStream_t stream);

// One device's copies with the GPUs whose peer copies cannot be trusted. A kernel on one GPU writes
// pinned host memory and a kernel on the other reads it, so neither touches the other's memory.
class HostStaging {
 public:
  explicit HostStaging(int index) : index_(index) {}

  // These two leave the device's GPU current.
  void add_peer(int peer);
  // It is ordered on `stream`, the device's own. `pinned` has room for all of the elements.
  void copy(const PeerCopy& copy, bool is_to_peer, std::byte* pinned, const StreamHandle& stream);

  bool has_peers() const { return !streams_.empty(); }
  bool has_peer(int peer) const { return streams_.contains(peer); }
  // Waits for the peers' halves of its copies.
  void synchronize() const;

 private:
  int index_;
  // On each peer.
  std::map<int, StreamHandle> streams_;
};

}  // namespace convserve::cuda
