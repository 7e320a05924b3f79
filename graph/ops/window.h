#pragma once

#include "graph/shape.h"

namespace convserve {

enum class AutoPad : uint8_t { Explicit, Valid, SameUpper, SameLower };

// How a filter slides over the spatial axes. Each list has one entry for each of those axes, or is
// empty for its default until complete() is called.
struct Window {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads_before;
  Shape pads_after;
  AutoPad auto_pad = AutoPad::Explicit;

  // Refuses values that no input could make valid.
  void validate() const;
  void complete(size_t spatial_rank);

  // Makes the pads explicit, and returns the output's spatial sizes for an [N, C, ...] input.
  Shape slide_over(const Shape& input, bool ceil_mode);
  // Splits `total` between the ends of an axis; the odd one goes last only for SameUpper.
  void split_padding(size_t axis, int64_t total);

  size_t rank() const { return kernel.size(); }
  // Whether it has at most two axes, and few enough taps and short enough strides for tables.
  bool is_compact() const;
  // The dilated kernel's length.
  int64_t extent(size_t axis) const { return ((kernel[axis] - 1) * dilations[axis]) + 1; }
  // The positions that some outputs read, padding included.
  Interval reach(size_t axis, Interval outputs) const;
  // How far the first output, as a cell one stride wide about its centre, starts past the input.
  double shift(size_t axis) const;
  // Replaces the spatial intervals of an output's box with those it reads of the input.
  Box footprint(Box output, const Shape& input) const;
};

}  // namespace convserve
