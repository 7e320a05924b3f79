#pragma once

#include "graph/ops/positions.h"
#include "graph/ops/rules.h"

namespace convserve {

// Inputs: x, then either scales or sizes. An empty tensor counts as absent.
struct Resize {
  using Filter = ResizeRule::Filter;
  using Coordinates = ResizeRule::Coordinates;
  using Rounding = ResizeRule::Rounding;
  using Axis = ResizeAxis;
  enum class AspectRatio : uint8_t { Stretch, NotLarger, NotSmaller };

  struct Tap {
    int64_t index;
    double weight;
  };

  static constexpr std::string_view kName = "Resize";
  static constexpr size_t kDataInputs = 1;
  ResizeRule rule;
  AspectRatio aspect_ratio = AspectRatio::Stretch;
  // The axes that the scales or sizes describe; empty for all.
  std::vector<int64_t> chosen_axes;
  // Set by resolve(), for each axis of the input.
  std::vector<Axis> axes;

  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }

  // The input positions that make one output position, in order, with weights that sum to 1.
  std::vector<Tap> taps(const Axis& axis, int64_t position) const;
};

}  // namespace convserve
