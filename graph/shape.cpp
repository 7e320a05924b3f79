#include "graph/shape.h"

#include <algorithm>

#include "base/error.h"

namespace convserve {
namespace {

constexpr int64_t kLargestSize = int64_t{1} << 52;

bool is_a_size(int64_t value) { return value <= kLargestSize && value >= -kLargestSize; }

}  // namespace

Interval Interval::clipped(int64_t length) const {
  const int64_t first = std::clamp<int64_t>(begin, 0, length);
  return {first, std::clamp(end, first, length)};
}

Box whole_box(const Shape& shape) {
  Box box;
  box.reserve(shape.size());
  for (const int64_t size : shape) box.push_back({0, size});
  return box;
}

Shape extents(const Box& box) {
  Shape shape;
  shape.reserve(box.size());
  for (const Interval& interval : box) shape.push_back(interval.size());
  return shape;
}

Index origin(const Box& box) {
  Index index;
  index.reserve(box.size());
  for (const Interval& interval : box) index.push_back(interval.begin);
  return index;
}

bool is_empty(const Box& box) {
  return std::ranges::any_of(box, [](Interval interval) { return interval.size() <= 0; });
}

Interval overlap(Interval a, Interval b) {
  const Interval shared{std::max(a.begin, b.begin), std::min(a.end, b.end)};
  return shared.size() > 0 ? shared : Interval{};
}

Box overlap(Box a, const Box& b) {
  for (size_t axis = 0; axis < a.size(); ++axis) a[axis] = overlap(a[axis], b[axis]);
  return a;
}

Interval hull(Interval a, Interval b) {
  if (a.size() <= 0 || b.size() <= 0) return a.size() > 0 ? a : b;
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum) || !is_a_size(sum)) {
    fail(Code::ResourceExhausted, "the size {} + {} is too large", a, b);
  }
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || !is_a_size(product)) {
    fail(Code::ResourceExhausted, "the size {} x {} is too large", a, b);
  }
  return product;
}

int64_t element_count(const Shape& shape) {
  // Zeros are left out of the product, so that an empty tensor's strides are in range too.
  int64_t product = 1;
  for (const int64_t size : shape) {
    if (size < 0) reject("the shape {} has a negative size", format_shape(shape));
    if (__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product) ||
        !is_a_size(product)) {
      fail(Code::ResourceExhausted, "the shape {} has too many elements", format_shape(shape));
    }
  }
  return std::ranges::contains(shape, 0) ? 0 : product;
}

int64_t floor_divide(int64_t a, int64_t b) { return (a / b) - (a % b < 0 ? 1 : 0); }

int64_t ceil_divide(int64_t a, int64_t b) { return (a / b) + (a % b > 0 ? 1 : 0); }

size_t normalize_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) reject("axis {} is out of range for rank {}", axis, rank);
  return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

int64_t normalize_index(int64_t index, int64_t length) {
  if (index < -length || index >= length) {
    reject("the index {} is out of range for an axis of {}", index, length);
  }
  return index < 0 ? index + length : index;
}

std::vector<bool> axis_mask(const std::vector<int64_t>& axes, size_t rank) {
  std::vector<bool> mask(rank);
  for (const int64_t axis : axes) {
    const size_t index = normalize_axis(axis, rank);
    if (mask[index]) reject("the axes {} name one axis twice", format_shape(axes));
    mask[index] = true;
  }
  return mask;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[result.size() - shorter.size() + i];
    if (size == 1) {
      size = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != size) {
      reject("the shapes {} and {} do not broadcast", format_shape(a), format_shape(b));
    }
  }
  return result;
}

std::string format_shape(const Shape& shape) {
  std::string result = "[";
  for (size_t i = 0; i < std::min(shape.size(), 2 * kMaxRank); ++i) {
    result += (i > 0 ? "," : "") + std::to_string(shape[i]);
  }
  return result + (shape.size() > 2 * kMaxRank ? ",...]" : "]");
}

}  // namespace convserve
