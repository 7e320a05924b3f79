#pragma once

#include "graph/ops/rules.h"

namespace convserve {

// Inputs: x, then either scales or sizes. An empty tensor counts as absent.
struct Resize {
  enum class Filter : uint8_t { Nearest, Linear, Cubic };
  enum class Coordinates : uint8_t {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixel,
  };
  // Legacy is opset 10's rule: down when enlarging, up when shrinking.
  enum class Rounding : uint8_t { PreferFloor, PreferCeil, Floor, Ceil, Legacy };
  enum class AspectRatio : uint8_t { Stretch, NotLarger, NotSmaller };

  // The scale is a ratio of whole numbers, so that a coordinate on a tie is computed exactly.
  struct Axis {
    int64_t input = 1;
    int64_t output = 1;
    double numerator = 1;
    double denominator = 1;

    bool is_unchanged() const { return input == output && numerator == denominator; }
  };
  struct Tap {
    int64_t index;
    double weight;
  };

  static constexpr std::string_view kName = "Resize";
  static constexpr size_t kDataInputs = 1;
  Filter filter = Filter::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  Rounding rounding = Rounding::PreferFloor;
  AspectRatio aspect_ratio = AspectRatio::Stretch;
  double cubic_coefficient = -0.75;
  bool antialias = false;
  bool exclude_outside = false;
  // The axes that the scales or sizes describe; empty for all.
  std::vector<int64_t> chosen_axes;
  // Set by resolve(), for each axis of the input.
  std::vector<Axis> axes;

  TensorType resolve(const Arguments& inputs);
  Box footprint(const FootprintQuery& query) const;

  // The input positions that make one output position, in order, with weights that sum to 1.
  std::vector<Tap> taps(const Axis& axis, int64_t position) const;
};

}  // namespace convserve
