#include "graph/ops/resize.h"

#include <algorithm>
#include <cmath>

#include "graph/error.h"

namespace convserve {
namespace {

// A scale is stored as float32, so 0.7 arrives as 0.69999999, which would make 10 pixels 6. The
// first convergent of its continued fraction that rounds to the same float32 is what was meant.
void set_scale(Resize::Axis& axis, double scale) {
  if (!std::isfinite(scale) || scale < 0x1p-40 || scale > 0x1p24) {
    reject("the scale {} is out of range", scale);
  }
  double remainder = scale;
  double previous_numerator = 1;
  double previous_denominator = 0;
  axis.numerator = std::floor(scale);
  axis.denominator = 1;
  while (static_cast<float>(axis.numerator / axis.denominator) != static_cast<float>(scale) &&
         remainder != std::floor(remainder)) {
    remainder = 1 / (remainder - std::floor(remainder));
    const double term = std::floor(remainder);
    previous_numerator =
        std::exchange(axis.numerator, (term * axis.numerator) + previous_numerator);
    previous_denominator =
        std::exchange(axis.denominator, (term * axis.denominator) + previous_denominator);
  }
}

double scaled_length(const Resize::Axis& axis) {
  const double length = static_cast<double>(axis.input) * axis.numerator / axis.denominator;
  if (!(length < 0x1p52)) fail(Code::ResourceExhausted, "the size {} is too large", length);
  return length;
}

void keep_aspect_ratio(Resize& op, const std::vector<size_t>& chosen) {
  const auto scale_of = [&](size_t i) { return op.axes[i].numerator / op.axes[i].denominator; };
  const Resize::Axis leader = op.axes[op.aspect_ratio == Resize::AspectRatio::NotLarger
                                          ? std::ranges::min(chosen, {}, scale_of)
                                          : std::ranges::max(chosen, {}, scale_of)];
  for (const size_t i : chosen) {
    Resize::Axis& axis = op.axes[i];
    axis.numerator = leader.numerator;
    axis.denominator = leader.denominator;
    axis.output = static_cast<int64_t>(std::floor(scaled_length(axis) + 0.5));
  }
}

double source_coordinate(Resize::Coordinates mode, const Resize::Axis& axis, int64_t position) {
  using enum Resize::Coordinates;
  const auto x = static_cast<double>(position);
  const auto input = static_cast<double>(axis.input);
  const auto output = static_cast<double>(axis.output);
  const double up = axis.numerator;
  const double down = axis.denominator;
  const double half_pixel = ((((2 * x) + 1) * down) - up) / (2 * up);
  switch (mode) {
    case HalfPixel: return half_pixel;
    case HalfPixelSymmetric:
      return ((((2 * x) + 1 - output) * down) + ((input - 1) * up)) / (2 * up);
    case PytorchHalfPixel: return axis.output > 1 ? half_pixel : 0;
    case AlignCorners: return axis.output > 1 ? x * (input - 1) / (output - 1) : 0;
    case Asymmetric: return x * down / up;
    case TfHalfPixel: return ((2 * x) + 1) * down / (2 * up);
  }
  std::unreachable();
}

double rounded(Resize::Rounding mode, double x, bool shrinks) {
  using enum Resize::Rounding;
  switch (mode) {
    case PreferFloor: return std::ceil(x - 0.5);
    case PreferCeil: return std::floor(x + 0.5);
    case Floor: return std::floor(x);
    case Ceil: return std::ceil(x);
    case Legacy: return shrinks ? std::ceil(x) : std::floor(x);
  }
  std::unreachable();
}

double filter_weight(const Resize& op, double distance) {
  if (op.filter == Resize::Filter::Linear) return std::max(1 - distance, 0.0);
  const double a = op.cubic_coefficient;
  if (distance <= 1) return ((((a + 2) * distance) - (a + 3)) * distance * distance) + 1;
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

// The input positions under the filter, before the edges are considered.
Interval support(const Resize& op, const Resize::Axis& axis, int64_t position) {
  if (axis.is_unchanged()) return {position, position + 1};
  const double centre = source_coordinate(op.coordinates, axis, position);
  const bool shrinks = axis.numerator < axis.denominator;
  if (op.filter == Resize::Filter::Nearest) {
    const auto nearest = static_cast<int64_t>(rounded(op.rounding, centre, shrinks));
    return {nearest, nearest + 1};
  }
  const double spread = op.antialias && shrinks ? axis.denominator / axis.numerator : 1;
  const double radius = (op.filter == Resize::Filter::Linear ? 1 : 2) * spread;
  return {static_cast<int64_t>(std::floor(centre - radius)) + 1,
          static_cast<int64_t>(std::ceil(centre + radius))};
}

}  // namespace

TensorType Resize::resolve(const Arguments& inputs) {
  const Shape& input = inputs.shape(0);
  if (filter != Filter::Nearest) inputs.require_floating(0);
  std::vector<size_t> chosen;
  axis_mask(chosen_axes, input.size());
  chosen.reserve(input.size());
  for (const int64_t axis : chosen_axes) chosen.push_back(normalize_axis(axis, input.size()));
  for (size_t axis = 0; chosen_axes.empty() && axis < input.size(); ++axis) chosen.push_back(axis);

  const std::vector<double> scales = inputs.reals(1);
  const std::vector<int64_t> sizes = inputs.integers(2);
  if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != chosen.size()) {
    reject("needs either {0} scales or {0} sizes, but got {1} and {2}", chosen.size(),
           scales.size(), sizes.size());
  }
  axes.clear();
  for (const int64_t size : input) axes.push_back({.input = size, .output = size});
  for (size_t i = 0; i < chosen.size(); ++i) {
    Axis& axis = axes[chosen[i]];
    if (sizes.empty()) {
      set_scale(axis, scales[i]);
      axis.output = static_cast<int64_t>(scaled_length(axis));
    } else if (sizes[i] != axis.input) {
      if (axis.input == 0) reject("cannot resize the empty input {}", format_shape(input));
      axis = {axis.input, sizes[i], static_cast<double>(sizes[i]), static_cast<double>(axis.input)};
    }
  }
  if (!sizes.empty() && aspect_ratio != AspectRatio::Stretch) keep_aspect_ratio(*this, chosen);

  Shape shape;
  for (const Axis& axis : axes) shape.push_back(axis.output);
  return {inputs.dtype(0), shape};
}

Box Resize::footprint(const FootprintQuery& query) const {
  Box box;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t first = support(*this, axes[i], query.output[i].begin).begin;
    const int64_t last = support(*this, axes[i], query.output[i].end - 1).end - 1;
    box.push_back({std::clamp<int64_t>(first, 0, axes[i].input - 1),
                   std::clamp<int64_t>(last, 0, axes[i].input - 1) + 1});
  }
  return box;
}

std::vector<Resize::Tap> Resize::taps(const Axis& axis, int64_t position) const {
  const Interval under = support(*this, axis, position);
  const auto inside = [&](int64_t i) { return std::clamp<int64_t>(i, 0, axis.input - 1); };
  if (axis.is_unchanged() || filter == Filter::Nearest) return {{inside(under.begin), 1}};

  const double centre = source_coordinate(coordinates, axis, position);
  const double narrowing = antialias ? std::min(axis.numerator / axis.denominator, 1.0) : 1;
  std::vector<Tap> result;
  double total = 0;
  for (int64_t i = under.begin; i < under.end; ++i) {
    const double weight =
        filter_weight(*this, std::abs(static_cast<double>(i) - centre) * narrowing);
    if (weight == 0 || (exclude_outside && i != inside(i))) continue;
    if (result.empty() || result.back().index != inside(i)) result.push_back({inside(i), 0});
    result.back().weight += weight;
    total += weight;
  }
  if (result.empty()) return {{inside(under.begin), 1}};
  for (Tap& tap : result) tap.weight /= total;
  return result;
}

}  // namespace convserve
