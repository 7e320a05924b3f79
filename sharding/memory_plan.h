#pragma once

#include <cstdint>
#include <vector>

namespace convserve {

// A buffer that is in use from its first step to its last, both included.
struct Lifetime {
  int64_t bytes = 0;
  size_t first_step = 0;
  size_t last_step = 0;
};

struct MemoryPlan {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

constexpr int64_t kBufferAlignment = 64;

// Places buffers in one arena, largest first, each in the lowest gap that fits.
MemoryPlan plan_memory(const std::vector<Lifetime>& buffers);

}  // namespace convserve
