#include "imaging/samples.h"

#include <algorithm>
#include <cmath>

namespace convserve {

bool holds_value(const Tensor& pixels, double value) {
  bool is_held = false;
  visit_sample_type(pixels.dtype(), [&]<class T>(std::type_identity<T>) {
    const std::span<const T> samples = pixels.elements<T>();
    is_held = std::isnan(value)
                  ? std::ranges::any_of(samples, [](T sample) { return std::isnan(sample); })
                  : std::ranges::contains(samples, static_cast<T>(value));
  });
  return is_held;
}

Tensor stacked(const Tensor& upper, const Tensor& lower) {
  TensorType type = lower.type();
  type.shape[0] += upper.shape()[0];
  Tensor both(type);
  std::byte* middle = std::copy_n(upper.data(), upper.type().bytes(), both.data());
  std::copy_n(lower.data(), lower.type().bytes(), middle);
  return both;
}

}  // namespace convserve
