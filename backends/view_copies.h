#pragma once

#include "backends/device.h"

// Operators that only move elements. A split run makes them with strided copies, not kernels.
namespace convserve {

bool is_plain_copy(const Op& op);

// The input's order, with the axes that a reshape merges brought side by side. None if it merges
// none.
std::optional<AxisOrder> order_for_merging(const View& input, const Shape& shape);

// None for an operator whose layout the device should choose.
std::optional<Arrangement> arrange_copy(const KernelRequest& request);

struct ViewCopy {
  // The box of the output that this input fills.
  Box target;
  // In elements, from the start of the input's region, for each of the output's axes.
  int64_t source_offset = 0;
  Strides source_strides;
};

// `held` is the box that `output` reads of that input, and is not empty.
ViewCopy view_copy(const Op& op, size_t input, const View& held, const View& output);

}  // namespace convserve
