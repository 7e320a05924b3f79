#include "graph/ops/resize.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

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

}  // namespace

TensorType Resize::resolve(const Arguments& inputs) {
  const Shape& input = inputs.shape(0);
  if (rule.filter != Filter::Nearest) inputs.require_floating(0);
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
  Box box(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t first = rule.support(axes[i], query.output[i].begin).begin;
    const int64_t last = rule.support(axes[i], query.output[i].end - 1).end - 1;
    box[i] = {axes[i].nearest_inside(first), axes[i].nearest_inside(last) + 1};
  }
  return box;
}

std::vector<Resize::Tap> Resize::taps(const Axis& axis, int64_t position) const {
  const ResizeRule::Support under = rule.support(axis, position);
  const auto inside = [&](int64_t i) { return axis.nearest_inside(i); };
  if (axis.is_unchanged() || rule.filter == Filter::Nearest) return {{inside(under.begin), 1}};

  std::vector<Tap> result;
  double total = 0;
  for (int64_t i = under.begin; i < under.end; ++i) {
    const double weight = rule.weight(axis, under.centre, i);
    if (weight == 0 && rule.antialias) continue;
    if (result.empty() || result.back().index != inside(i)) result.push_back({inside(i), 0});
    result.back().weight += weight;
    total += weight;
  }
  if (total == 0) return {{inside(under.begin), 1}};
  for (Tap& tap : result) tap.weight /= total;
  return result;
}

}  // namespace convserve
