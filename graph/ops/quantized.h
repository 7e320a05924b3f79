#pragma once

#include <memory>
#include <mutex>

#include "graph/ops/rules.h"
#include "graph/quantization.h"

// Operators between float32 and bytes. Their scales are constant, and an activation's are positive.

namespace convserve {

struct Quantize {
  static constexpr std::string_view kName = "QuantizeLinear";
  Quantization quantization;
  DType to = DType::UInt8;

  TensorType resolve(const Arguments& inputs);
  static Box footprint(const FootprintQuery& query) { return query.output; }
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

struct Dequantize {
  struct Weights {
    std::once_flag is_made;
    Tensor values;
  };

  static constexpr std::string_view kName = "DequantizeLinear";
  Quantization quantization;
  // A layer's weights stay bytes until a plan needs them as floats. All plans then share one copy.
  std::shared_ptr<Weights> weights = std::make_shared<Weights>();

  TensorType resolve(const Arguments& inputs);
  static Box footprint(const FootprintQuery& query) { return query.output; }
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }

  // `numbers` is the constant that it reads.
  const Tensor& float_weights(const Tensor& numbers) const;
};

// Any function from one byte to another. Only plans have it.
struct Lookup {
  static constexpr std::string_view kName = "Lookup";
  // Shared, to keep an Op small.
  std::shared_ptr<const ByteTable> table;

  static Box footprint(const FootprintQuery& query) { return query.output; }
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

}  // namespace convserve
