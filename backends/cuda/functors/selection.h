#pragma once

#include "backends/cuda/functors/elements.h"

namespace convserve::cuda {

// TopK. Each item counts the elements of its line that come before its own, and stops as soon as
// there are too many for it to be chosen, which for most is at once.
struct RankFunctor {
  // Over the lines.
  Grid grid;
  Walk input;
  Walk output;
  int64_t length = 0;
  int64_t input_step = 0;
  int64_t output_step = 0;
  // The ranks that the output's region holds.
  int64_t first_rank = 0;
  int64_t end_rank = 0;
  bool largest = true;

  CONVSERVE_HOST_DEVICE int64_t items() const { return grid.count() * length; }

  CONVSERVE_HOST_DEVICE bool is_better(int64_t index, int64_t other) const {
    const int64_t low = largest ? other : index;
    const int64_t high = largest ? index : other;
    if (!is_real(input.element)) return input.integer(low) < input.integer(high);
    const auto a = input.real<double>(low);
    const auto b = input.real<double>(high);
    return a < b || (std::isnan(b) && !std::isnan(a));
  }

  CONVSERVE_HOST_DEVICE void operator()(int64_t item) const {
    const int64_t position = item % length;
    const int64_t start = grid.offset(item / length, input.steps);
    const int64_t own = start + (position * input_step);
    int64_t rank = 0;
    for (int64_t i = 0; i < length && rank < end_rank; ++i) {
      const int64_t other = start + (i * input_step);
      if (i < position ? !is_better(own, other) : is_better(other, own)) ++rank;
    }
    if (rank < first_rank || rank >= end_rank) return;
    output.set_integer(
        grid.offset(item / length, output.steps) + ((rank - first_rank) * output_step), position);
  }
};

// GatherElements. The input's walk stays at the start of the indexed axis.
struct PickFunctor {
  Grid grid;
  Walk input;
  Walk indices;
  Walk output;
  int64_t length = 0;
  int64_t input_step = 0;
  int32_t* fault = nullptr;

  CONVSERVE_HOST_DEVICE int64_t items() const { return grid.count(); }

  CONVSERVE_HOST_DEVICE void operator()(int64_t item) const {
    const int64_t index = indices.integer(grid.offset(item, indices.steps));
    if (index < -length || index >= length) {
      *fault = static_cast<int32_t>(Fault::IndexOutOfRange);
      return;
    }
    const int64_t from =
        grid.offset(item, input.steps) + ((index < 0 ? index + length : index) * input_step);
    const int64_t width = width_of(output.element);
    copy_unit(input.data + (from * width), output.data + (grid.offset(item, output.steps) * width),
              width);
  }
};

}  // namespace convserve::cuda
