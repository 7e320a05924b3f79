#pragma once

#include "backends/cpu/simd/microkernels.h"
#include "backends/weight_store.h"

namespace convserve::cpu {

// What our own layers are cut to fit.
struct Machine {
  const Microkernels& simd;
  int threads;
  // One core's second-level cache.
  int64_t cache_bytes;
  // The most that one layer may ask for.
  int64_t scratch_bytes;
  WeightStore& weights;
};

}  // namespace convserve::cpu
