#include "graph/ops/window.h"

#include <algorithm>

#include "base/error.h"

namespace convserve {
namespace {

void require_in_range(const Shape& values, int64_t least, std::string_view name) {
  constexpr int64_t kMost = 1 << 24;
  if (std::ranges::any_of(values, [&](int64_t value) { return value < least || value > kMost; })) {
    reject("{} must be from {} to {}, but got {}", name, least, kMost, format_shape(values));
  }
}

void complete_list(Shape& values, size_t rank, int64_t fallback, std::string_view name) {
  if (values.empty()) values.assign(rank, fallback);
  if (values.size() != rank) {
    reject("{} {} does not match the {} spatial axes", name, format_shape(values), rank);
  }
}

}  // namespace

void Window::validate() const {
  require_in_range(kernel, 1, "kernel_shape");
  require_in_range(strides, 1, "strides");
  require_in_range(dilations, 1, "dilations");
  require_in_range(pads_before, 0, "pads");
  require_in_range(pads_after, 0, "pads");
}

void Window::complete(size_t spatial_rank) {
  if (spatial_rank > 3) {
    fail(Code::Unimplemented, "at most 3 spatial axes are supported, but got {}", spatial_rank);
  }
  validate();
  complete_list(kernel, spatial_rank, 1, "kernel_shape");
  complete_list(strides, spatial_rank, 1, "strides");
  complete_list(dilations, spatial_rank, 1, "dilations");
  complete_list(pads_before, spatial_rank, 0, "pads");
  complete_list(pads_after, spatial_rank, 0, "pads");
}

void Window::split_padding(size_t axis, int64_t total) {
  const int64_t half = floor_divide(total, 2);
  pads_before[axis] = auto_pad == AutoPad::SameUpper ? half : total - half;
  pads_after[axis] = total - pads_before[axis];
}

Shape Window::slide_over(const Shape& input, bool ceil_mode) {
  complete(input.size() - 2);
  Shape sizes;
  for (size_t axis = 0; axis < rank(); ++axis) {
    const int64_t length = input[axis + 2];
    const int64_t stride = strides[axis];
    if (auto_pad == AutoPad::SameUpper || auto_pad == AutoPad::SameLower) {
      const int64_t covered = ((ceil_divide(length, stride) - 1) * stride) + extent(axis);
      split_padding(axis, std::max<int64_t>(covered - length, 0));
    }
    const int64_t slack = length + pads_before[axis] + pads_after[axis] - extent(axis);
    int64_t size = (ceil_mode ? ceil_divide(slack, stride) : floor_divide(slack, stride)) + 1;
    const bool last_window_misses = (size - 1) * stride >= length + pads_before[axis];
    if (ceil_mode && last_window_misses) --size;
    if (size < 1 || length < 1) {
      reject("the input {} is too small for a window of {} on axis {}; send a larger one",
             format_shape(input), extent(axis), axis + 2);
    }
    sizes.push_back(size);
  }
  auto_pad = AutoPad::Explicit;
  return sizes;
}

bool Window::is_compact() const {
  constexpr int64_t kMostTaps = 1024;
  constexpr int64_t kLongestStride = 32;
  return rank() <= 2 && element_count(kernel) <= kMostTaps &&
         std::ranges::max(strides) <= kLongestStride;
}

Interval Window::reach(size_t axis, Interval outputs) const {
  return {(outputs.begin * strides[axis]) - pads_before[axis],
          ((outputs.end - 1) * strides[axis]) - pads_before[axis] + extent(axis)};
}

double Window::shift(size_t axis) const {
  return static_cast<double>(extent(axis) - strides[axis] - (2 * pads_before[axis])) / 2;
}

Box Window::footprint(Box output, const Shape& input) const {
  for (size_t axis = 0; axis < rank(); ++axis) {
    output[axis + 2] = reach(axis, output[axis + 2]).clipped(input[axis + 2]);
  }
  return output;
}

}  // namespace convserve
