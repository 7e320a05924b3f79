#pragma once

#include <random>

#include "tests/support/operator_cases.h"

namespace convserve::test {

// Writes a model in QDQ form. Its scales are powers of two, so floats and integers give the very
// same numbers, and many of those fall on ties.
class QuantizedModel {
 public:
  struct Weights {
    DType dtype = DType::Int8;
    // The size of the largest, about their zero point.
    int64_t largest = 127;
    // That which has a scale for each position, if any.
    std::optional<int64_t> axis;
  };

  // The input is x.
  QuantizedModel(const Shape& input, unsigned seed);

  int64_t pick(const Shape& choices) { return choices[engine_() % choices.size()]; }

  // Each of these returns the name of its result.
  std::string node(const std::string& op, const std::vector<std::string>& inputs);
  std::string constant(const Tensor& value);
  // Multiples of a quarter.
  std::string reals(const Shape& shape);
  // Quantised and dequantised, with a scale for each of that many channels or else one for all.
  std::string rounded(const std::string& x, DType dtype = DType::UInt8, int64_t channels = 0);
  // They are scaled so that a sum of `products` of them is about as large as its inputs.
  std::string weights(const Shape& shape, int64_t products, const Weights& form);
  std::string conv(const std::string& x, const Shape& filters, const std::string& attributes = "");

  ModelText giving(const std::string& output) const;

 private:
  std::mt19937 engine_;
  ModelText model_;
  int nodes_ = 0;
};

std::vector<OperatorCase> quantized_cases();

// One Conv, ConvTranspose or MatMul of any form, with an epilogue.
ModelText random_quantized_layer(unsigned seed);

}  // namespace convserve::test
