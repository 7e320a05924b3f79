#include "graph/ops/source.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace convserve {

TensorType ShapeOf::resolve(const Arguments& inputs) {
  const Shape& shape = inputs.shape(0);
  const int64_t rank = std::ssize(shape);
  const Interval axes =
      Interval{start < 0 ? start + rank : start, end < 0 ? end + rank : end}.clipped(rank);
  sizes = Tensor::from_integers({DType::Int64, {axes.size()}},
                                {shape.begin() + axes.begin, shape.begin() + axes.end});
  return sizes.type();
}

TensorType Range::resolve(const Arguments& inputs) {
  constexpr double kLongest = 1 << 24;
  for (size_t i = 0; i < 3; ++i) {
    inputs.require_same_dtype(0, i);
    if (inputs.value(i).size() != 1) reject("input {} must be one number", i);
  }
  const double start = inputs.reals(0)[0];
  const double step = inputs.reals(2)[0];
  const double count = std::ceil((inputs.reals(1)[0] - start) / step);
  if (!std::isfinite(count) || count > kLongest || std::abs(start) > 0x1p52) {
    reject("a range from {} in steps of {} with {} elements is past the limit of {} elements",
           start, step, count, kLongest);
  }
  std::vector<double> numbers(static_cast<size_t>(std::max(count, 0.0)));
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = start + (static_cast<double>(i) * step);
  values = Tensor::from_reals({inputs.dtype(0), {std::ssize(numbers)}}, numbers);
  return values.type();
}

}  // namespace convserve
