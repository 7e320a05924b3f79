#include "graph/quantization.h"

#include <cmath>

#include "base/error.h"

namespace convserve {
namespace {

// Sets each element to `function(element, position on the axis)`.
template <class To, class From, class Function>
void convert(const Quantization& quantization, const Tensor& from, Tensor& to,
             const Function& function) {
  const Shape& shape = from.shape();
  const int64_t size = from.size();
  const int64_t run = quantization.is_per_tensor()
                          ? size
                          : element_count({shape.begin() + quantization.axis + 1, shape.end()});
  const From* const source = from.elements<From>().data();
  To* const target = to.elements<To>().data();
  for (int64_t first = 0, position = 0; first < size; first += run) {
    for (int64_t i = first; i < first + run; ++i) {
      target[i] = static_cast<To>(function(source[i], position));
    }
    if (++position == std::ssize(quantization.scales)) position = 0;
  }
}

}  // namespace

int32_t Quantization::quantize(float real, int64_t position) const {
  const float number = std::rint(real / scale(position)) + static_cast<float>(zero_point(position));
  if (number >= static_cast<float>(high)) return high;
  return number > static_cast<float>(low) ? static_cast<int32_t>(number) : low;
}

Tensor Quantization::quantize(const Tensor& reals, DType to) const {
  Tensor numbers({to, reals.shape()});
  convert<uint8_t, float>(*this, reals, numbers,
                          [&](float real, int64_t position) { return quantize(real, position); });
  return numbers;
}

Tensor Quantization::dequantize(const Tensor& numbers) const {
  Tensor reals({DType::Float32, numbers.shape()});
  const auto one = [&](int32_t number, int64_t position) { return dequantize(number, position); };
  if (numbers.dtype() == DType::Int8) {
    convert<float, int8_t>(*this, numbers, reals, one);
  } else {
    convert<float, uint8_t>(*this, numbers, reals, one);
  }
  return reals;
}

void Quantization::fit(const Shape& shape) {
  axis = is_per_tensor() ? 0 : static_cast<int64_t>(normalize_axis(axis, shape.size()));
  if (!is_per_tensor() && shape[axis] != std::ssize(scales)) {
    reject("{} scales do not suit axis {} of {}", scales.size(), axis, format_shape(shape));
  }
}

}  // namespace convserve
