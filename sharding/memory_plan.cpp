#include "sharding/memory_plan.h"

#include <algorithm>
#include <numeric>

#include "graph/shape.h"

namespace convserve {

MemoryPlan plan_memory(const std::vector<Lifetime>& buffers) {
  std::vector<size_t> by_size(buffers.size());
  std::ranges::iota(by_size, 0);
  std::ranges::stable_sort(by_size, std::greater{}, [&](size_t i) { return buffers[i].bytes; });
  const auto padded = [&](size_t i) {
    return ceil_divide(buffers[i].bytes, kBufferAlignment) * kBufferAlignment;
  };

  MemoryPlan plan{.offsets = std::vector<int64_t>(buffers.size())};
  const auto offset_of = [&](size_t i) { return plan.offsets[i]; };
  std::vector<size_t> placed_by_offset;
  for (const size_t i : by_size) {
    int64_t offset = 0;
    for (const size_t other : placed_by_offset) {
      const bool coexist = buffers[other].first_step <= buffers[i].last_step &&
                           buffers[i].first_step <= buffers[other].last_step;
      if (!coexist) continue;
      if (offset + padded(i) <= plan.offsets[other]) break;
      offset = std::max(offset, plan.offsets[other] + padded(other));
    }
    plan.offsets[i] = offset;
    plan.bytes = std::max(plan.bytes, checked_add(offset, padded(i)));
    placed_by_offset.insert(std::ranges::upper_bound(placed_by_offset, offset, {}, offset_of), i);
  }
  return plan;
}

}  // namespace convserve
