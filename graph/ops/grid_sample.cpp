#include "graph/ops/grid_sample.h"

#include <algorithm>

#include "base/error.h"

namespace convserve {

TensorType GridSample::resolve(const Arguments& inputs) {
  inputs.require_floating(0);
  inputs.require_floating(1);
  const Shape& x = inputs.shape(0);
  const Shape& grid = inputs.shape(1);
  if (x.size() < 3 || x.size() > 5) {
    fail(Code::Unimplemented, "it takes 1 to 3 spatial axes, but the input is {}", format_shape(x));
  }
  if (grid.size() != x.size() || grid[0] != x[0] || grid.back() != std::ssize(x) - 2 ||
      std::ranges::contains(x.begin() + 2, x.end(), 0)) {
    reject("the grid {} does not suit the input {}", format_shape(grid), format_shape(x));
  }
  Shape shape = {x[0], x[1]};
  shape.insert(shape.end(), grid.begin() + 1, grid.end() - 1);
  return {inputs.dtype(0), shape};
}

Box GridSample::footprint(const FootprintQuery& query) {
  Box box = whole_box(query.input_shape);
  box[0] = query.output[0];
  if (query.input == 0) {
    box[1] = query.output[1];
  } else {
    std::copy(query.output.begin() + 2, query.output.end(), box.begin() + 1);
  }
  return box;
}

}  // namespace convserve
