#pragma once

#include <vector>

#include "backends/cuda/nvidia/runtime.h"

namespace convserve::cuda {

// One device's memory. It knows its own blocks, since two devices may share a GPU.
//
// cudaMalloc and cudaFree stall the whole GPU, so it takes blocks from the GPU's stream-ordered
// pool, on a stream that does nothing else. A block is ready for any stream when allocate()
// returns, and may be used again as soon as it is released.
class GpuMemory {
 public:
  // The GPU must be current.
  GpuMemory(int index, bool uses_pool);

  Buffer allocate(int64_t bytes);
  // Gives the driver back what the pool keeps of freed blocks.
  void trim();

  bool owns(const std::byte* address) const;
  std::vector<Buffer> live_blocks() const;
  // A share in the block, of any device, that holds the address.
  static Buffer block_at(const std::byte* address);

 private:
  int index_;
  // Null if it is not used.
  cudaMemPool_t pool_ = nullptr;
  StreamHandle stream_ = make_stream();
};

}  // namespace convserve::cuda
