#pragma once

#include <omp.h>

#include <cstddef>
#include <cstdint>

// Compiles a function once for each vector width, and picks one when the program loads. Clang
// cannot do this for templates, and ThreadSanitizer has not started by then.
#if defined(__x86_64__) && !defined(__clang__) && !defined(CONVSERVE_NO_CLONES)
#define CONVSERVE_VECTORIZED \
  __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), flatten))
#else
#define CONVSERVE_VECTORIZED
#endif

namespace convserve::cpu {

// Calls `function(begin, end)` for one share of [0, count) on each thread. `cost` is roughly the
// elements that an item touches: small loops finish sooner than other threads would wake.
template <class Function>
void parallel_ranges(int64_t count, int64_t cost, const Function& function) {
  constexpr int64_t kLeastParallelWork = 1 << 14;
  if (count == 1 || count * cost < kLeastParallelWork) {
    function(int64_t{0}, count);
    return;
  }
#pragma omp parallel
  {
    const int64_t share = (count + omp_get_num_threads() - 1) / omp_get_num_threads();
    const int64_t begin = share * omp_get_thread_num();
    if (begin < count) function(begin, begin + share < count ? begin + share : count);
  }
}

inline const float* floats(const std::byte* data) { return reinterpret_cast<const float*>(data); }
inline float* floats(std::byte* data) { return reinterpret_cast<float*>(data); }

}  // namespace convserve::cpu
