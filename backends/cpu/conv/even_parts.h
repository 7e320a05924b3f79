#pragma once

#include <cstdint>

namespace convserve::cpu {

// Calls `function(first, size)` for as few parts of [0, length) as hold `most` each. None is much
// smaller than the others, since a register block of one or two rows is slow.
template <class Function>
void for_each_even_part(int64_t length, int64_t most, const Function& function) {
  const int64_t count = (length + most - 1) / most;
  if (count == 0) return;
  const int64_t size = length / count;
  const int64_t larger = length - (size * count);
  for (int64_t i = 0, first = 0; i < count; ++i) {
    const int64_t held = size + (i < larger ? 1 : 0);
    function(first, held);
    first += held;
  }
}

}  // namespace convserve::cpu
