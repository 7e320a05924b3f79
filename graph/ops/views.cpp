#include "graph/ops/views.h"

#include <algorithm>

#include "base/error.h"
#include "graph/layout.h"

namespace convserve {

TensorType Reshape::resolve(const Arguments& inputs) const {
  const Shape& input = inputs.shape(0);
  const Shape wanted = inputs.value(1).integers();
  Shape shape = wanted;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && !allow_zero && axis < input.size()) shape[axis] = input[axis];
  }
  if (const auto inferred = std::ranges::find(shape, -1); inferred != shape.end()) {
    *inferred = 1;
    if (const int64_t rest = element_count(shape)) *inferred = element_count(input) / rest;
  }
  if (element_count(shape) != element_count(input)) {
    reject("cannot reshape {} to {}", format_shape(input), format_shape(wanted));
  }
  return {inputs.dtype(0), shape};
}

Box Reshape::footprint(const FootprintQuery& query) {
  Box box = whole_box(query.input_shape);
  for (const AxisGroup& group : reshape_groups(query.input_shape, query.output_shape)) {
    int64_t first = 0;
    int64_t last = 0;
    int64_t count = 1;
    for (const size_t axis : group.to) {
      first = (first * query.output_shape[axis]) + query.output[axis].begin;
      last = (last * query.output_shape[axis]) + query.output[axis].end - 1;
      count *= query.output_shape[axis];
    }
    // Below the first axis on which the range has several positions, all positions are read.
    for (const size_t axis : group.from) {
      count /= query.input_shape[axis];
      box[axis] = {first / count, (last / count) + 1};
      if (box[axis].size() > 1) break;
      first %= count;
      last %= count;
    }
  }
  return box;
}

TensorType Flatten::resolve(const Arguments& inputs) const {
  const Shape& input = inputs.shape(0);
  const auto split =
      input.begin() +
      (axis == std::ssize(input) ? axis : static_cast<int64_t>(normalize_axis(axis, input.size())));
  return {inputs.dtype(0),
          {element_count({input.begin(), split}), element_count({split, input.end()})}};
}

TensorType Squeeze::resolve(const Arguments& inputs) {
  const Shape& input = inputs.shape(0);
  const std::vector<int64_t> axes = inputs.integers(1);
  const std::vector<bool> named = axis_mask(axes, input.size());
  Shape shape;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (named[axis] && input[axis] != 1) {
      reject("axis {} of {} is not of size 1", axis, format_shape(input));
    }
    if (axes.empty() ? input[axis] != 1 : !named[axis]) shape.push_back(input[axis]);
  }
  return {inputs.dtype(0), shape};
}

TensorType Unsqueeze::resolve(const Arguments& inputs) {
  const Shape& input = inputs.shape(0);
  const std::vector<int64_t> axes = inputs.value(1).integers();
  Shape shape;
  size_t next = 0;
  for (const bool is_new : axis_mask(axes, input.size() + axes.size())) {
    shape.push_back(is_new ? 1 : input[next++]);
  }
  return {inputs.dtype(0), shape};
}

TensorType Transpose::resolve(const Arguments& inputs) {
  const Shape& input = inputs.shape(0);
  if (permutation.empty()) {
    for (int64_t axis = std::ssize(input); axis-- > 0;) permutation.push_back(axis);
  }
  if (std::ranges::contains(axis_mask(permutation, input.size()), false)) {
    reject("perm {} does not match the input {}", format_shape(permutation), format_shape(input));
  }
  Shape shape;
  for (int64_t& axis : permutation) {
    axis = static_cast<int64_t>(normalize_axis(axis, input.size()));
    shape.push_back(input[axis]);
  }
  return {inputs.dtype(0), shape};
}

Box Transpose::footprint(const FootprintQuery& query) const {
  Box box(permutation.size());
  for (size_t axis = 0; axis < box.size(); ++axis) box[permutation[axis]] = query.output[axis];
  return box;
}

TensorType Slice::resolve(const Arguments& inputs) {
  Shape shape = inputs.shape(0);
  const Index firsts = inputs.value(1).integers();
  const Index ends = inputs.value(2).integers();
  Index axes = inputs.integers(3);
  Index strides = inputs.integers(4);
  for (int64_t i = 0; !inputs.has(3) && i < std::ssize(firsts); ++i) axes.push_back(i);
  if (!inputs.has(4)) strides.assign(firsts.size(), 1);
  if (ends.size() != firsts.size() || axes.size() != ends.size() || strides.size() != ends.size()) {
    reject("starts, ends, axes and steps differ in length");
  }
  axis_mask(axes, shape.size());

  starts.assign(shape.size(), 0);
  steps.assign(shape.size(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (strides[i] == 0) reject("a step is 0");
    const size_t axis = normalize_axis(axes[i], shape.size());
    const int64_t length = shape[axis];
    if (length == 0) continue;
    const int64_t step = std::clamp(strides[i], -length, length);
    const auto position = [&](int64_t value, int64_t least) {
      return std::clamp(value < 0 ? value + length : value, least, step > 0 ? length : length - 1);
    };
    starts[axis] = position(firsts[i], 0);
    steps[axis] = step;
    const int64_t distance = position(ends[i], step > 0 ? 0 : -1) - starts[axis];
    shape[axis] =
        std::max<int64_t>(ceil_divide(step > 0 ? distance : -distance, std::abs(step)), 0);
  }
  return {inputs.dtype(0), shape};
}

Box Slice::footprint(const FootprintQuery& query) const {
  Box box;
  box.reserve(starts.size());
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    const int64_t first = starts[axis] + (query.output[axis].begin * steps[axis]);
    const int64_t last = starts[axis] + ((query.output[axis].end - 1) * steps[axis]);
    box.push_back({std::min(first, last), std::max(first, last) + 1});
  }
  return box;
}

TensorType SplitPart::resolve(const Arguments& inputs) {
  Shape shape = inputs.shape(0);
  const size_t along = normalize_axis(axis, shape.size());
  Shape sizes = inputs.integers(1);
  if (sizes.empty()) {
    sizes.assign(parts, ceil_divide(shape[along], parts));
    sizes.back() = shape[along] - ((parts - 1) * sizes.front());
  }
  if (std::ssize(sizes) != parts || std::ranges::min(sizes) < 0 ||
      std::ranges::fold_left(sizes, 0, checked_add) != shape[along]) {
    reject("cannot split axis {} of {} into {} parts of sizes {}", along, format_shape(shape),
           parts, format_shape(sizes));
  }
  slice = {.starts = Index(shape.size(), 0), .steps = Index(shape.size(), 1)};
  for (int64_t i = 0; i < part; ++i) slice.starts[along] += sizes[i];
  shape[along] = sizes[part];
  return {inputs.dtype(0), shape};
}

TensorType Expand::resolve(const Arguments& inputs) {
  return {inputs.dtype(0), broadcast_shapes(inputs.shape(0), inputs.value(1).integers())};
}

}  // namespace convserve
