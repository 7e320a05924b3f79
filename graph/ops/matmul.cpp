#include "graph/ops/matmul.h"

#include <utility>

#include "base/error.h"

namespace convserve {

TensorType MatMul::resolve(const Arguments& inputs) {
  inputs.require_same_dtype(0, 1);
  inputs.require_floating(0);
  inputs.require_rank_at_least(0, 1);
  inputs.require_rank_at_least(1, transpose_b ? 2 : 1);
  Shape a = inputs.shape(0);
  Shape b = inputs.shape(1);
  has_rows = a.size() > 1;
  has_columns = b.size() > 1;
  if (!has_rows) a.insert(a.begin(), 1);
  if (!has_columns) b.push_back(1);
  if (transpose_b) std::swap(b[b.size() - 2], b.back());
  if (a.back() != b[b.size() - 2]) {
    reject("cannot multiply {} by {}", format_shape(a), format_shape(b));
  }
  Shape shape = broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  if (has_rows) shape.push_back(a[a.size() - 2]);
  if (has_columns) shape.push_back(b.back());
  return {inputs.dtype(0), shape};
}

Box MatMul::footprint(const FootprintQuery& query) const {
  if (query.input >= kFirstEpilogueInput) return broadcast_footprint(query);
  const Shape& shape = query.input_shape;
  if (shape.size() == 1) return whole_box(shape);

  Box output = query.output;
  if (!has_columns) output.push_back({0, 1});
  if (!has_rows) output.insert(output.end() - 1, {0, 1});
  Box box = broadcast_footprint({query.input, shape, query.output_shape, output});
  const size_t last = shape.size() - 1;
  if (query.input == 1 && transpose_b) box[last - 1] = output.back();
  const size_t summed = summed_axis(query.input, shape);
  box[summed] = {0, shape[summed]};
  return box;
}

Shift MatMul::shift(const ShiftQuery& query) const {
  if (query.input >= kFirstEpilogueInput) return 0;
  return query.input_axis == summed_axis(query.input, query.input_shape) ? Shift() : 0;
}

}  // namespace convserve
