#include "imaging/palette.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace convserve {

// Steps of the golden ratio round the hues never come back to one, and always leave a wide gap.
std::array<uint8_t, 3> colour_of_class(int64_t index) {
  if (index == 0) return {};
  const double hue = 6 * std::fmod(static_cast<double>(index - 1) * std::numbers::phi, 1);
  const double value = std::array{245.0, 200.0, 160.0}[(index - 1) / 8 % 3];
  const double saturation = std::array{0.9, 0.65, 0.4}[(index - 1) / 24 % 3];
  const auto primary = [&](double start) {
    const double place = std::fmod(start + hue, 6);
    return static_cast<uint8_t>(
        value * (1 - (saturation * std::clamp(std::min(place, 4 - place), 0.0, 1.0))));
  };
  return {primary(5), primary(3), primary(1)};
}

}  // namespace convserve
