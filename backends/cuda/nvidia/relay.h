#pragma once

#include <array>

#include "backends/cuda/nvidia/gpu_memory.h"

namespace convserve::cuda {

// A ring of device memory between a stream that transfers and one that computes. Each copies its
// half of the way, so the first waits for the second only when the ring is full.
class Relay {
 public:
  struct Leg {
    StreamHandle stream;
    decltype(&copy_bytes) copy;
  };

  // `memory` must outlive it.
  Relay(GpuMemory& memory, int64_t bytes, Leg first, Leg second);

  // `source` is read in the first stream's order, and `target` written in the second's.
  void copy(const std::byte* source, std::byte* target, int64_t bytes);

 private:
  static constexpr size_t kSlots = 8;

  int64_t slot_bytes_;
  Buffer ring_;
  Leg first_;
  Leg second_;
  std::array<EventHandle, kSlots> emptied_;
  size_t next_slot_ = 0;
};

}  // namespace convserve::cuda
