#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/conv/machine.h"

namespace convserve::cpu {

// Deals out stretches of memory for products to fetch while they compute. The processor's own
// prefetcher rests then, and afterwards cannot keep up.
class Lookahead {
 public:
  // It may reach past the end of its buffer, since fetching never faults.
  void add(const float* base, int64_t first, int64_t floats) {
    if (base == nullptr || count_ == stretches_.size()) return;
    const uintptr_t begin = reinterpret_cast<uintptr_t>(base) + (first * kFloatBytes);
    stretches_[count_++] = {begin, begin + (floats * kFloatBytes)};
    bytes_ += floats * kFloatBytes;
  }

  // After the last add(): the products will take that many steps in all.
  void spread_over(int64_t steps) {
    // A quarter more, since a product that reaches the end of one stretch overruns it.
    steps_ = steps;
    step_ = std::min(((bytes_ + (bytes_ / 4)) / std::max<int64_t>(steps, 1)) + 1, kCacheLine);
  }

  // So many for each call leave calls enough for every stretch.
  int64_t steps_for_a_call() const {
    return count_ > 0 ? steps_ / (2 * int64_t(count_)) : INT32_MAX;
  }

  Prefetch take(int64_t steps) {
    if (next_ == count_) return {reinterpret_cast<uintptr_t>(this), 0};
    Stretch& stretch = stretches_[next_];
    const Prefetch taken{stretch.begin, step_};
    stretch.begin += steps * step_;
    if (stretch.begin >= stretch.end) ++next_;
    return taken;
  }

 private:
  struct Stretch {
    uintptr_t begin;
    uintptr_t end;
  };

  std::array<Stretch, 16> stretches_;
  size_t count_ = 0;
  size_t next_ = 0;
  int64_t bytes_ = 0;
  int64_t steps_ = 0;
  int64_t step_ = 0;
};

}  // namespace convserve::cpu
