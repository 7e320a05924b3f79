#include "graph/layout.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace convserve {

View View::dense(const TensorType& type, const AxisOrder& order) {
  return {type.dtype, type.shape, whole_box(type.shape), dense_strides(type.shape, order)};
}

View View::row_major(const TensorType& type) {
  return dense(type, row_major_order(type.shape.size()));
}

bool View::is_dense(const AxisOrder& order) const {
  const Strides wanted = dense_strides(shape(), order);
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (region[axis].size() > 1 && strides[axis] != wanted[axis]) return false;
  }
  return true;
}

AxisOrder View::memory_order() const {
  AxisOrder order = row_major_order(rank());
  std::ranges::stable_sort(order, std::greater{}, [&](size_t axis) {
    const bool is_immaterial = region[axis].size() <= 1 || strides[axis] == 0;
    return is_immaterial ? INT64_MAX : std::abs(strides[axis]);
  });
  return order;
}

int64_t View::offset_of(const Index& index) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < rank(); ++axis) {
    offset += (index[axis] - region[axis].begin) * strides[axis];
  }
  return offset;
}

int64_t View::span() const {
  int64_t last = 0;
  for (size_t axis = 0; axis < rank(); ++axis) last += (region[axis].size() - 1) * strides[axis];
  return is_empty(region) ? 0 : last + 1;
}

Strides View::broadcast_strides(size_t rank) const {
  Strides result(rank - this->rank(), 0);
  for (size_t axis = 0; axis < this->rank(); ++axis) {
    result.push_back(whole[axis] == 1 ? 0 : strides[axis]);
  }
  return result;
}

AxisOrder row_major_order(size_t rank) {
  AxisOrder order(rank);
  std::ranges::iota(order, 0);
  return order;
}

AxisOrder channels_last_order(size_t rank) {
  AxisOrder order = row_major_order(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

AxisOrder with_first(AxisOrder order, std::optional<size_t> axis) {
  std::ranges::stable_partition(order, [&](size_t other) { return other == axis; });
  return order;
}

Strides dense_strides(const Shape& shape, const AxisOrder& order) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= std::max<int64_t>(shape[order[i]], 1);
  }
  return strides;
}

std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to) {
  std::vector<AxisGroup> groups;
  int64_t from_count = 1;
  int64_t to_count = 1;
  size_t to_axis = 0;
  for (size_t from_axis = 0; from_axis < from.size(); ++from_axis) {
    if (from[from_axis] == 1) continue;
    if (from_count == to_count) groups.emplace_back();
    groups.back().from.push_back(from_axis);
    from_count *= from[from_axis];
    for (; to_count < from_count; ++to_axis) {
      if (to[to_axis] != 1) groups.back().to.push_back(to_axis);
      to_count *= to[to_axis];
    }
  }
  return groups;
}

std::optional<Strides> reshaped_strides(const View& view, const Shape& shape) {
  const Shape from = view.shape();
  Strides strides = dense_strides(shape, row_major_order(shape.size()));
  if (element_count(from) == 0) return strides;
  for (const AxisGroup& group : reshape_groups(from, shape)) {
    for (size_t i = 1; i < group.from.size(); ++i) {
      const size_t inner = group.from[i];
      if (view.strides[group.from[i - 1]] != view.strides[inner] * from[inner]) return std::nullopt;
    }
    int64_t stride = view.strides[group.from.back()];
    for (size_t i = group.to.size(); i-- > 0;) {
      strides[group.to[i]] = stride;
      stride *= shape[group.to[i]];
    }
  }
  return strides;
}

}  // namespace convserve
