#include "graph/ops/selection.h"

#include "base/error.h"

namespace convserve {

TensorType TopK::resolve(const Arguments& inputs) {
  Shape shape = inputs.shape(0);
  axis = static_cast<int64_t>(normalize_axis(axis, shape.size()));
  const Index count = inputs.value(1).integers();
  if (count.size() != 1 || count[0] < 0 || count[0] > shape[axis]) {
    reject("cannot take the best {} of axis {} of {}", format_shape(count), axis,
           format_shape(shape));
  }
  shape[axis] = count[0];
  return {DType::Int64, shape};
}

Box TopK::footprint(const FootprintQuery& query) const {
  Box box = query.output;
  box[axis] = {0, query.input_shape[axis]};
  return box;
}

TensorType GatherElements::resolve(const Arguments& inputs) {
  axis = static_cast<int64_t>(normalize_axis(axis, inputs.shape(0).size()));
  require_element_indices(inputs, axis);
  return {inputs.dtype(0), inputs.shape(1)};
}

Box GatherElements::footprint(const FootprintQuery& query) const {
  Box box = query.output;
  if (query.input == 0) box[axis] = {0, query.input_shape[axis]};
  return box;
}

}  // namespace convserve
