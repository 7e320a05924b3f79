#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "graph/host_device.h"

// Which input positions Pad and Resize read, for the planner and for every back end.
namespace convserve {

enum class PadMode : uint8_t { Constant, Reflect, Edge, Wrap };

// `position` counts from the input's first element. Negative where the output holds the constant.
CONVSERVE_HOST_DEVICE inline int64_t padded_source(PadMode mode, int64_t length, int64_t position) {
  if (position >= 0 && position < length) return position;
  if (mode == PadMode::Constant) return -1;
  if (mode == PadMode::Edge) return position < 0 ? 0 : length - 1;
  const int64_t period = mode == PadMode::Wrap ? length : std::max<int64_t>(2 * (length - 1), 1);
  const int64_t phase = ((position % period) + period) % period;
  return phase < length ? phase : period - phase;
}

// The scale is a ratio of whole numbers, so that a coordinate on a tie is computed exactly.
struct ResizeAxis {
  int64_t input = 1;
  int64_t output = 1;
  double numerator = 1;
  double denominator = 1;

  CONVSERVE_HOST_DEVICE bool is_unchanged() const {
    return input == output && numerator == denominator;
  }
  CONVSERVE_HOST_DEVICE int64_t nearest_inside(int64_t position) const {
    return std::clamp<int64_t>(position, 0, input - 1);
  }
};

struct ResizeRule {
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

  // The input positions under the filter, before the edges are considered.
  struct Support {
    int64_t begin = 0;
    int64_t end = 0;
    double centre = 0;
  };

  Filter filter = Filter::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  Rounding rounding = Rounding::PreferFloor;
  double cubic_coefficient = -0.75;
  bool antialias = false;
  bool exclude_outside = false;

  CONVSERVE_HOST_DEVICE double coordinate(const ResizeAxis& axis, int64_t position) const {
    const auto x = static_cast<double>(position);
    const auto input = static_cast<double>(axis.input);
    const auto output = static_cast<double>(axis.output);
    const double up = axis.numerator;
    const double down = axis.denominator;
    const double half_pixel = ((((2 * x) + 1) * down) - up) / (2 * up);
    switch (coordinates) {
      case Coordinates::HalfPixel: break;
      case Coordinates::HalfPixelSymmetric:
        return ((((2 * x) + 1 - output) * down) + ((input - 1) * up)) / (2 * up);
      case Coordinates::PytorchHalfPixel: return axis.output > 1 ? half_pixel : 0;
      case Coordinates::AlignCorners: return axis.output > 1 ? x * (input - 1) / (output - 1) : 0;
      case Coordinates::Asymmetric: return x * down / up;
      case Coordinates::TfHalfPixel: return ((2 * x) + 1) * down / (2 * up);
    }
    return half_pixel;
  }

  CONVSERVE_HOST_DEVICE double rounded(double x, bool shrinks) const {
    if (rounding == Rounding::PreferFloor) return std::ceil(x - 0.5);
    if (rounding == Rounding::PreferCeil) return std::floor(x + 0.5);
    const bool goes_up = rounding == Rounding::Ceil || (rounding == Rounding::Legacy && shrinks);
    return goes_up ? std::ceil(x) : std::floor(x);
  }

  CONVSERVE_HOST_DEVICE Support support(const ResizeAxis& axis, int64_t position) const {
    if (axis.is_unchanged()) return {position, position + 1, static_cast<double>(position)};
    const double centre = coordinate(axis, position);
    const bool shrinks = axis.numerator < axis.denominator;
    if (filter == Filter::Nearest) {
      const auto nearest = static_cast<int64_t>(rounded(centre, shrinks));
      return {nearest, nearest + 1, centre};
    }
    const double spread = antialias && shrinks ? axis.denominator / axis.numerator : 1;
    const double radius = (filter == Filter::Linear ? 1 : 2) * spread;
    const auto begin = static_cast<int64_t>(std::floor(centre - radius)) + 1;
    if (antialias) return {begin, static_cast<int64_t>(std::ceil(centre + radius)), centre};
    // As in PyTorch, it has two or four taps even where some weigh 0, and so a NaN there spreads.
    return {begin, filter == Filter::Linear ? std::max<int64_t>(begin, 0) + 2 : begin + 4, centre};
  }

  // For a filter other than Nearest, and before the weights are scaled to sum to 1.
  CONVSERVE_HOST_DEVICE double weight(const ResizeAxis& axis, double centre,
                                      int64_t position) const {
    if (exclude_outside && position != axis.nearest_inside(position)) return 0;
    const double narrowing = antialias ? std::min(axis.numerator / axis.denominator, 1.0) : 1;
    const double distance = std::abs(static_cast<double>(position) - centre) * narrowing;
    if (filter == Filter::Linear) return std::max(1 - distance, 0.0);
    const double a = cubic_coefficient;
    if (distance <= 1) return ((((a + 2) * distance) - (a + 3)) * distance * distance) + 1;
    return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
  }
};

}  // namespace convserve
