#include "graph/ops/quantized.h"

#include "base/error.h"

namespace convserve {

TensorType Quantize::resolve(const Arguments& inputs) {
  if (inputs.dtype(0) != DType::Float32) {
    reject("needs float32, but got {}", name_of(inputs.dtype(0)));
  }
  quantization.fit(inputs.shape(0));
  return {to, inputs.shape(0)};
}

TensorType Dequantize::resolve(const Arguments& inputs) {
  if (!is_byte(inputs.dtype(0))) {
    reject("needs int8 or uint8, but got {}", name_of(inputs.dtype(0)));
  }
  quantization.fit(inputs.shape(0));
  return {DType::Float32, inputs.shape(0)};
}

const Tensor& Dequantize::float_weights(const Tensor& numbers) const {
  std::call_once(weights->is_made, [&] { weights->values = quantization.dequantize(numbers); });
  return weights->values;
}

}  // namespace convserve
