#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace convserve {

using Shape = std::vector<int64_t>;
using Index = std::vector<int64_t>;

constexpr int64_t kDynamic = -1;
constexpr size_t kMaxRank = 16;

// Half-open, in the whole tensor's coordinates.
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  // The part inside [0, length).
  Interval clipped(int64_t length) const;
  bool operator==(const Interval&) const = default;
};

// One interval for each axis.
using Box = std::vector<Interval>;

Box whole_box(const Shape& shape);
Shape extents(const Box& box);
Index origin(const Box& box);
bool is_empty(const Box& box);

// What both hold, and the least that holds both.
Interval overlap(Interval a, Interval b);
Box overlap(Box a, const Box& b);
Interval hull(Interval a, Interval b);

// Calls `function` with each index of the box, in row-major order.
template <class Function>
void for_each_index(const Box& box, const Function& function) {
  for (const Interval& interval : box) {
    if (interval.size() <= 0) return;
  }
  Index index = origin(box);
  for (;;) {
    function(static_cast<const Index&>(index));
    size_t axis = box.size();
    for (; axis > 0 && ++index[axis - 1] == box[axis - 1].end; --axis) {
      index[axis - 1] = box[axis - 1].begin;
    }
    if (axis == 0) return;
  }
}

// These three refuse a result too large to be a size, which leaves room for sums and byte counts.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);
int64_t element_count(const Shape& shape);

// For a positive divisor.
int64_t floor_divide(int64_t a, int64_t b);
int64_t ceil_divide(int64_t a, int64_t b);

// Turns an axis that may count from the back into an index.
size_t normalize_axis(int64_t axis, size_t rank);
// The same for a position on an axis of this length.
int64_t normalize_index(int64_t index, int64_t length);
// Marks the given axes, refusing repeats.
std::vector<bool> axis_mask(const std::vector<int64_t>& axes, size_t rank);

// NumPy's rule.
Shape broadcast_shapes(const Shape& a, const Shape& b);

// For example "[1,3,224,224]".
std::string format_shape(const Shape& shape);

}  // namespace convserve
