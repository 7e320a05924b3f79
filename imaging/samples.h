#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "graph/tensor.h"

namespace convserve {

// As visit_dtype, for the three types that an image's samples can have.
template <class Function>
void visit_sample_type(DType dtype, const Function& function) {
  if (dtype == DType::UInt8) {
    function(std::type_identity<uint8_t>{});
  } else if (dtype == DType::UInt16) {
    function(std::type_identity<uint16_t>{});
  } else {
    function(std::type_identity<float>{});
  }
}

// The largest value of 8-bit or 16-bit samples.
constexpr int highest_level(DType samples) {
  return samples == DType::UInt16 ? UINT16_MAX : UINT8_MAX;
}

// For an integer type: clamps, turns NaN into 0 and rounds halves up.
template <class T>
T to_sample(float value) {
  if constexpr (std::is_floating_point_v<T>) {
    return value;
  } else {
    constexpr auto kLargest = static_cast<float>(std::numeric_limits<T>::max());
    const float raised = (value > 0 ? value : 0) + 0.5F;
    return static_cast<T>(raised < kLargest ? raised : kLargest);
  }
}

// Any NaN counts as equal to another.
bool holds_value(const Tensor& pixels, double value);
// One block of rows above another.
Tensor stacked(const Tensor& upper, const Tensor& lower);

}  // namespace convserve
