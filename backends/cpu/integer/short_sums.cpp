#include "backends/cpu/integer/short_sums.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace convserve::cpu {

// Taking 128 times the sum of its weights off a word is taking 128 off each of its inputs. It is
// then at most 128 times the sum of the weights' sizes, whatever the inputs are.
void centre_short_sum(std::byte* lead, int64_t lanes, int32_t* undoing) {
  constexpr int kMiddle = 128;
  constexpr size_t kMostBytes = 256;
  const int64_t step_bytes = lanes * kLaneBytes;
  std::array<int16_t, kMostBytes> sums{};
  std::array<int16_t, kMostBytes> sizes{};
  for (int64_t step = 1; step <= kShortSumSteps; ++step) {
    const auto* const weights = reinterpret_cast<const int8_t*>(lead + (step * step_bytes));
    for (int64_t i = 0; i < step_bytes; ++i) {
      sums[i] = static_cast<int16_t>(sums[i] + weights[i]);
      sizes[i] = static_cast<int16_t>(sizes[i] + std::abs(weights[i]));
    }
  }
  int largest = 0;
  for (int64_t i = 0; i < step_bytes; i += 2) largest = std::max(largest, sizes[i] + sizes[i + 1]);
  if (kMiddle * largest > INT16_MAX) {
    *lead = kNoShortSum;
    return;
  }
  for (int64_t i = 0; i < step_bytes; i += 2) {
    const auto offset = static_cast<int16_t>(-kMiddle * (sums[i] + sums[i + 1]));
    std::memcpy(lead + i, &offset, sizeof offset);
    undoing[i / kLaneBytes] -= offset;
  }
}

}  // namespace convserve::cpu
