#pragma once

#include <algorithm>
#include <cstdint>

namespace convserve::cpu {

// Cuts [0, length) into as few parts as hold `most` each. None is much smaller than the others,
// since a register block of one or two rows is slow. Calls `function(first, size, count)` for each
// run of at most `together` parts that have the same size.
template <class Function>
void for_each_even_part(int64_t length, int64_t most, int64_t together, const Function& function) {
  const int64_t count = (length + most - 1) / most;
  if (count == 0) return;
  const int64_t size = length / count;
  const int64_t larger = length - (size * count);
  for (int64_t i = 0, first = 0; i < count;) {
    const int64_t held = size + (i < larger ? 1 : 0);
    const int64_t run = std::min(together, (i < larger ? larger : count) - i);
    function(first, held, run);
    first += held * run;
    i += run;
  }
}

// Whether every thread gets several items, and the busiest little more than its share.
inline bool shares_evenly(int64_t items, int64_t threads) {
  const int64_t most = (items + threads - 1) / threads;
  return items >= 2 * threads && 10 * most * threads <= 11 * items;
}

// Writes first, first + step, ...
template <class T>
void fill_steps(T* to, int64_t count, T first, int64_t step) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i, first += step) to[i] = first;
}

}  // namespace convserve::cpu
