#include "backends/cpu/integer/axis_phase.h"

#include <algorithm>
#include <numeric>

namespace convserve::cpu {

// A transposed layer's phases are in the order of their taps, so that any region packs them alike.
std::vector<AxisPhase> AxisPhase::along(const ConvAxis& axis, bool is_transposed) {
  if (!is_transposed) {
    std::vector<int32_t> taps(axis.taps);
    std::ranges::iota(taps, 0);
    return {{0, 1, axis.outputs, std::move(taps), -axis.pad, axis.stride, axis.dilation}};
  }
  std::vector<AxisPhase> phases(axis.stride);
  for (auto tap = static_cast<int32_t>(axis.taps); tap-- > 0;) {
    phases[tap * axis.dilation % axis.stride].taps.push_back(tap);
  }
  for (int64_t i = 0; i < axis.stride; ++i) {
    AxisPhase& phase = phases[i];
    phase.first_output = i - axis.pad - (floor_divide(i - axis.pad, axis.stride) * axis.stride);
    phase.output_step = axis.stride;
    phase.count = ceil_divide(axis.outputs - phase.first_output, axis.stride);
    phase.spacing = axis.dilation / std::gcd(axis.dilation, axis.stride);
    if (phase.taps.empty()) continue;
    phase.first_input =
        (phase.first_output + axis.pad - (phase.taps[0] * axis.dilation)) / axis.stride;
  }
  return phases;
}

bool AxisPhase::reads_padding(int64_t inputs) const {
  const int64_t last = ((count - 1) * input_step) + ((std::ssize(taps) - 1) * spacing);
  return first_input < 0 || first_input + last >= inputs;
}

std::vector<AxisPhase> AxisPhase::without_padding(int64_t inputs) const {
  std::vector<int64_t> cuts = {0, count};
  for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
    for (const int64_t edge : {int64_t{0}, inputs}) {
      const int64_t before = first_input + (tap * spacing) - edge;
      cuts.push_back(std::clamp<int64_t>(-floor_divide(before, input_step), 0, count));
    }
  }
  std::ranges::sort(cuts);
  std::vector<AxisPhase> stretches;
  for (size_t i = 1; i < cuts.size(); ++i) {
    if (cuts[i] == cuts[i - 1]) continue;
    AxisPhase& stretch = stretches.emplace_back(*this);
    stretch.first_output += cuts[i - 1] * output_step;
    stretch.count = cuts[i] - cuts[i - 1];
    stretch.taps.clear();
    for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
      const int64_t input = first_input + (cuts[i - 1] * input_step) + (tap * spacing);
      if (input < 0 || input >= inputs) continue;
      if (stretch.taps.empty()) stretch.first_input = input;
      stretch.taps.push_back(taps[tap]);
    }
  }
  return stretches;
}

}  // namespace convserve::cpu
