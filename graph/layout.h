#pragma once

#include <optional>
#include <vector>

#include "graph/shape.h"
#include "graph/tensor.h"

namespace convserve {

// Elements between neighbours on each axis: for an image, its image, channel, row and pixel
// pitches. Zero repeats an element, and a negative stride runs backwards.
using Strides = std::vector<int64_t>;

// Axes from the slowest-varying in memory to the fastest.
using AxisOrder = std::vector<size_t>;

// The part of a tensor that a kernel sees, and how it lies in memory. The address that goes with a
// view is that of the region's first element.
struct View {
  DType dtype = DType::Float32;
  Shape whole;
  Box region;
  Strides strides;

  static View dense(const TensorType& type, const AxisOrder& order);
  static View row_major(const TensorType& type);

  size_t rank() const { return whole.size(); }
  Shape shape() const { return extents(region); }
  bool is_dense(const AxisOrder& order) const;
  AxisOrder memory_order() const;
  // In elements, for an index in the whole tensor's coordinates.
  int64_t offset_of(const Index& index) const;
  // Elements from the region's first to past its last, if no stride is negative.
  int64_t span() const;
  // Strides that read this view as if it had been broadcast to `rank` axes.
  Strides broadcast_strides(size_t rank) const;
};

AxisOrder row_major_order(size_t rank);
AxisOrder channels_last_order(size_t rank);
// With one axis, if any, made the outermost.
AxisOrder with_first(AxisOrder order, std::optional<size_t> axis);
Strides dense_strides(const Shape& shape, const AxisOrder& order);

// Neighbouring axes of two shapes that hold the same elements. Axes of size 1 are in no group.
struct AxisGroup {
  std::vector<size_t> from;
  std::vector<size_t> to;
};
// Both shapes have the same, non-zero element count.
std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to);

// The strides that give `view` another shape without moving it, if there are any.
std::optional<Strides> reshaped_strides(const View& view, const Shape& shape);

}  // namespace convserve
