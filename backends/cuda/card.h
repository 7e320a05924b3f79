#pragma once

#include <cstdint>
#include <string>

namespace convserve::cuda {

// Of convolutions and matrix products. Sums are float32 in each.
enum class Precision : uint8_t { Fp32, Tf32, Fp16, Bf16 };

// A model of GPU, and what follows from its generation.
struct Card {
  std::string name;
  // Its compute capability.
  int major = 0;
  int minor = 0;
  // Some virtual GPUs have no stream-ordered pool.
  bool has_memory_pool = true;

  bool has(Precision precision) const;
  // Throws Unavailable if it is too old for the back end, or for the precision.
  void require(Precision precision) const;
  // As NVIDIA recommends.
  int64_t cublas_workspace_bytes() const;
};

}  // namespace convserve::cuda
