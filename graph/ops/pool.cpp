#include "graph/ops/pool.h"

namespace convserve {

TensorType Pool::resolve(const Arguments& inputs) {
  inputs.require_rank_at_least(0, 3);
  if (kind == Kind::Average) inputs.require_floating(0);
  const Shape& input = inputs.shape(0);
  Shape shape = window.slide_over(input, ceil_mode);
  shape.insert(shape.begin(), {input[0], input[1]});
  return {inputs.dtype(0), shape};
}

}  // namespace convserve
