#include "graph/ops/recurrence.h"

#include "base/error.h"

namespace convserve {

std::string_view Recurrence::name() const {
  if (cell == Cell::Plain) return "RNN";
  return cell == Cell::Lstm ? "LSTM" : "GRU";
}

TensorType Recurrence::resolve(const Arguments& inputs) const {
  const Shape& x = inputs.shape(kProjected);
  const Shape& weights = inputs.shape(kWeights);
  if (x.size() != 3 || weights.size() != 3 || weights[0] > 2 ||
      weights[2] != gate_count(cell) * weights[1] || x[2] != weights[0] * weights[2]) {
    reject("its weights do not match each other");
  }
  const int64_t directions = weights[0];
  const int64_t units = weights[1];
  for (const size_t i : {kProjected, kWeights, kFirstHidden, kFirstCell, kExtra}) {
    if (inputs.has(i) && inputs.dtype(i) != DType::Float32) {
      fail(Code::Unimplemented, "it takes float32, and not {}", name_of(inputs.dtype(i)));
    }
  }
  if (inputs.has(kLengths)) inputs.require_shape(kLengths, {x[1]}, "sequence lengths");
  for (const size_t i : {kFirstHidden, kFirstCell}) {
    if (inputs.has(i)) inputs.require_shape(i, {directions, x[1], units}, "initial state");
  }
  if (inputs.has(kExtra)) {
    const bool is_lstm = cell == Cell::Lstm;
    inputs.require_shape(kExtra, {directions, (is_lstm ? 3 : 1) * units},
                         is_lstm ? "peepholes" : "bias");
  }
  return {DType::Float32, {x[0] + 2, directions, x[1], units}};
}

Box Recurrence::footprint(const FootprintQuery& query) {
  Box box = whole_box(query.input_shape);
  if (query.input != kWeights && query.input != kExtra) {
    box[query.input == kLengths ? 0 : 1] = query.output[2];
  }
  return box;
}

}  // namespace convserve
