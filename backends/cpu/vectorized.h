#pragma once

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

inline const float* floats(const std::byte* data) { return reinterpret_cast<const float*>(data); }
inline float* floats(std::byte* data) { return reinterpret_cast<float*>(data); }
inline const uint8_t* bytes(const std::byte* data) {
  return reinterpret_cast<const uint8_t*>(data);
}
inline uint8_t* bytes(std::byte* data) { return reinterpret_cast<uint8_t*>(data); }

}  // namespace convserve::cpu
