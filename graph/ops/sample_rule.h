#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "graph/host_device.h"

namespace convserve {

// Which elements of one axis a GridSample reads for a coordinate, and their weights. It is worked
// out in float32, as in PyTorch, so that a coordinate between two elements falls the same way.
struct SampleRule {
  enum class Filter : uint8_t { Nearest, Linear, Cubic };
  enum class Outside : uint8_t { Zeros, Border, Reflection };
  // What -1 and 1 mean: the outer edges of the end elements, or their centres. With Elements, a
  // coordinate is a position.
  enum class Scale : uint8_t { Edges, Centres, Elements };

  static constexpr int kMostTaps = 4;

  struct Taps {
    // Negative where the element is a zero of the padding.
    std::array<int64_t, kMostTaps> positions;
    std::array<float, kMostTaps> weights;
  };

  Filter filter = Filter::Linear;
  Outside outside = Outside::Zeros;
  Scale scale = Scale::Edges;

  CONVSERVE_HOST_DEVICE int tap_count() const { return 1 << static_cast<int>(filter); }

  // A coordinate that is NaN gives NaN.
  CONVSERVE_HOST_DEVICE Taps taps(float coordinate, int64_t length) const {
    constexpr float kFarthest = 0x1p40F;
    const float exact = position_of(coordinate, static_cast<float>(length));
    if (std::isnan(exact)) return {{}, {exact}};
    const float position = std::fmin(std::fmax(exact, -kFarthest), kFarthest);
    const float base = filter == Filter::Nearest ? std::nearbyint(position) : std::floor(position);
    const float t = position - base;
    Taps result{{}, {1}};
    if (filter == Filter::Linear) result.weights = {1 - t, t};
    if (filter == Filter::Cubic) result.weights = {far(1 + t), near(t), near(1 - t), far(2 - t)};
    const int64_t first = static_cast<int64_t>(base) - (filter == Filter::Cubic ? 1 : 0);
    for (int i = 0; i < tap_count(); ++i) result.positions[i] = inside(first + i, length);
    return result;
  }

 private:
  static constexpr float kCubic = -0.75F;

  CONVSERVE_HOST_DEVICE static float near(float x) {
    return ((((kCubic + 2) * x) - (kCubic + 3)) * x * x) + 1;
  }
  CONVSERVE_HOST_DEVICE static float far(float x) { return ((((x - 5) * x + 8) * x) - 4) * kCubic; }

  CONVSERVE_HOST_DEVICE float position_of(float coordinate, float length) const {
    if (scale == Scale::Elements) return coordinate;
    return scale == Scale::Centres ? (coordinate + 1) / 2 * (length - 1)
                                   : (((coordinate + 1) * length) - 1) / 2;
  }

  CONVSERVE_HOST_DEVICE int64_t inside(int64_t position, int64_t length) const {
    if (position >= 0 && position < length) return position;
    if (outside == Outside::Zeros) return -1;
    if (outside == Outside::Border || length == 1) return position < 0 ? 0 : length - 1;
    const int64_t repeated = scale == Scale::Edges ? 1 : 0;
    const int64_t period = 2 * (length - 1 + repeated);
    const int64_t phase = ((position % period) + period) % period;
    return phase < length ? phase : period - repeated - phase;
  }
};

}  // namespace convserve
