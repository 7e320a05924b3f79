#pragma once

#include "model_loader/node_reader.h"

// Quantising and dequantising, for every operator that does either. Bytes with constant scales get
// Quantize and Dequantize, which a device may compute on; anything else is float32 arithmetic.

namespace convserve {

// Where a node has one tensor's scale and zero point, and how they lie along that tensor.
struct Scaling {
  // The zero point is the input after it, and may be absent.
  size_t scale_input = 1;
  int64_t axis = 1;
  int64_t block = 0;
};

ValueId quantized(NodeReader& node, ValueId x, const Scaling& scaling, DType to);
ValueId dequantized(NodeReader& node, ValueId x, const Scaling& scaling);

// x minus a zero point, as float32. The zero point may be kAbsent.
ValueId centred(NodeReader& node, ValueId x, ValueId zero_point, int64_t axis);

}  // namespace convserve
