#pragma once

#include <algorithm>
#include <utility>

#include "backends/cpu/simd/integer_microkernels.h"
#include "backends/weight_store.h"

namespace convserve::cpu {

// What our own layers are cut to fit.
struct Machine {
  const Microkernels& simd;
  // The most that a kernel will be lent.
  int threads;
  // One core's second-level cache.
  int64_t cache_bytes;
  // The most that one layer may ask for.
  int64_t scratch_bytes;
  WeightStore& weights;
  int packing_threads = 1;
  const IntegerMicrokernels& integers = integer_microkernels().front();
  bool is_for_a_tile = false;

  bool has_large_caches() const { return cache_bytes >= int64_t{1} << 20; }

  // A tile's kernel has one thread, and that thread's share of the memory.
  Machine for_call(bool is_serial) const {
    Machine share = *this;
    share.is_for_a_tile = is_serial;
    if (is_serial) share.scratch_bytes /= std::exchange(share.threads, 1);
    return share;
  }

  // The largest of `bytes(threads)` over the sizes that a team can have.
  template <class Bytes>
  int64_t most_for_any_team(const Bytes& bytes) const {
    int64_t most = 0;
    for (int size = 1; size <= threads; ++size) most = std::max<int64_t>(most, bytes(size));
    return most;
  }
};

}  // namespace convserve::cpu
