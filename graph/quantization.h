#pragma once

#include <array>
#include <optional>
#include <vector>

#include "graph/tensor.h"

namespace convserve {

// How whole numbers stand for real ones: real = (number - zero point) * scale.
struct Quantization {
  // Equally many: one for the whole tensor, or one for each position on `axis`.
  std::vector<float> scales;
  std::vector<int32_t> zero_points;
  int64_t axis = 0;
  // Where quantising saturates. A Relu or a Clip may narrow this from the range of the type.
  // For a layer's weights, these are the least and the greatest of their numbers.
  int32_t low = 0;
  int32_t high = UINT8_MAX;

  bool is_per_tensor() const { return scales.size() == 1; }
  float scale(int64_t position = 0) const { return scales[is_per_tensor() ? 0 : position]; }
  int32_t zero_point(int64_t position = 0) const {
    return zero_points[is_per_tensor() ? 0 : position];
  }

  // ONNX's rule: a float32 division, with ties to even. A NaN gives `low`.
  int32_t quantize(float real, int64_t position = 0) const;
  float dequantize(int32_t number, int64_t position = 0) const {
    return static_cast<float>(number - zero_point(position)) * scale(position);
  }

  // For tensors of float32, int8 and uint8, once `axis` has been fitted.
  Tensor quantize(const Tensor& reals, DType to) const;
  Tensor dequantize(const Tensor& numbers) const;

  // Makes `axis` count from the front, and refuses a shape that the scales do not suit.
  void fit(const Shape& shape);

  bool operator==(const Quantization&) const = default;
};

// A function of one byte, indexed by that byte's bits.
using ByteTable = std::array<uint8_t, 256>;

// Which of an operator's tensors it reads and writes as quantised bytes. It still means what it
// does for real numbers, so only its kernel needs to know.
struct Encodings {
  // It may end before the inputs do.
  std::vector<std::optional<Quantization>> inputs;
  std::optional<Quantization> output;
  // Applied to the output's bytes.
  std::optional<ByteTable> table;

  const Quantization* input(size_t i) const {
    if (i >= inputs.size()) return nullptr;
    const std::optional<Quantization>& quantization = inputs[i];
    return quantization ? &*quantization : nullptr;
  }
};

}  // namespace convserve
