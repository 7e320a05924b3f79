#pragma once

#include "backends/cuda/functors/elements.h"
#include "graph/ops/positions.h"

namespace convserve::cuda {

// Pad, Tile, nearest Resize, DepthToSpace, SpaceToDepth and Gather. The element that an output
// copies lies at a sum of one term for each axis, which is computed, so a region needs no tables.
struct RemapFunctor {
  enum class Role : uint8_t { Plain, Padded, Tiled, Resized, Spread, Folded, Indexed };

  struct Axis {
    Role role = Role::Plain;
    // Of the output's region.
    int64_t begin = 0;
    int64_t size = 1;
    int64_t output_step = 0;
    // In the input; for Indexed, in the indices.
    int64_t step = 0;
    // Of the whole input.
    int64_t length = 1;
    // Padded: the pad before. Spread: the step between a block's cells. Folded: between its rows.
    int64_t extra = 0;
    ResizeAxis resize;
  };

  // Innermost first.
  int rank = 0;
  std::array<Axis, kMostAxes> axes;
  // kLanes if the first axis is Plain and they divide it.
  int lanes = 1;
  Elements input;
  // Where the whole input would start, from its region's first element.
  int64_t origin = 0;
  Elements output;

  PadMode pad_mode = PadMode::Constant;
  alignas(8) std::array<std::byte, 8> fill{};
  ResizeRule rule;
  int64_t block = 1;
  // For Folded: the step between a block's columns. For Gather: along the indexed axis.
  int64_t special_step = 0;
  Elements indices;
  int64_t indexed_length = 0;
  int32_t* fault = nullptr;

  CONVSERVE_HOST_DEVICE int64_t items() const {
    int64_t count = 1;
    for (int i = 0; i < rank; ++i) count *= axes[i].size;
    return count / lanes;
  }

  CONVSERVE_HOST_DEVICE int64_t term(const Axis& axis, int64_t position, bool& is_fill) const {
    switch (axis.role) {
      case Role::Padded: {
        const int64_t source = padded_source(pad_mode, axis.length, position - axis.extra);
        is_fill = is_fill || source < 0;
        return source * axis.step;
      }
      case Role::Tiled: return position % axis.length * axis.step;
      case Role::Resized:
        return axis.resize.nearest_inside(rule.support(axis.resize, position).begin) * axis.step;
      case Role::Spread: return (position / block * axis.step) + (position % block * axis.extra);
      case Role::Folded: {
        const int64_t cell = position / axis.length;
        return (position % axis.length * axis.step) + (cell / block * axis.extra) +
               (cell % block * special_step);
      }
      case Role::Indexed: return 0;
      default: return position * axis.step;
    }
  }

  CONVSERVE_HOST_DEVICE int64_t gathered_term(int64_t at_index, bool& is_fill) const {
    const int64_t index = indices.integer(at_index);
    is_fill = index < -indexed_length || index >= indexed_length;
    if (!is_fill) return (index < 0 ? index + indexed_length : index) * special_step;
    *fault = static_cast<int32_t>(Fault::IndexOutOfRange);
    return 0;
  }

  // In one access, if the lanes lie side by side and are aligned. The arguments count bytes.
  CONVSERVE_HOST_DEVICE bool copy_lanes(int64_t from, int64_t to, int64_t bytes) const {
    const bool are_one_unit = lanes == kLanes && axes[0].step == 1 && axes[0].output_step == 1 &&
                              bytes <= int64_t{sizeof(Lanes)};
    const auto addresses = reinterpret_cast<uintptr_t>(input.data + from) |
                           reinterpret_cast<uintptr_t>(output.data + to);
    if (!are_one_unit || (addresses & (bytes - 1)) != 0) return false;
    copy_unit(input.data + from, output.data + to, bytes);
    return true;
  }

  CONVSERVE_HOST_DEVICE void operator()(int64_t item) const {
    int64_t from = origin;
    int64_t to = 0;
    int64_t at_index = 0;
    bool is_fill = false;
    int64_t rest = item * lanes;
    for (int i = 0; i < rank; ++i) {
      const Axis& axis = axes[i];
      const int64_t position = rest % axis.size;
      rest /= axis.size;
      to += position * axis.output_step;
      from += term(axis, axis.begin + position, is_fill);
      if (axis.role == Role::Indexed) at_index += position * axis.step;
    }
    if (indices.data != nullptr) from += gathered_term(at_index, is_fill);

    const int64_t width = width_of(output.element);
    if (!is_fill && copy_lanes(from * width, to * width, width * kLanes)) return;
    for (int lane = 0; lane < lanes; ++lane, from += axes[0].step, to += axes[0].output_step) {
      copy_unit(is_fill ? fill.data() : input.data + (from * width), output.data + (to * width),
                width);
    }
  }
};

}  // namespace convserve::cuda
