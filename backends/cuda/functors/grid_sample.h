#pragma once

#include "backends/cuda/functors/elements.h"
#include "graph/ops/sample_rule.h"

namespace convserve::cuda {

// GridSample. The input's walk stays at each image's first pixel.
struct SampleFunctor {
  static constexpr int kMostSampledAxes = 3;

  struct Axis {
    int64_t length = 1;
    int64_t step = 0;
  };

  SampleRule rule;
  int64_t coordinate_step = 0;
  // In the order of the coordinates.
  int axis_count = 0;
  std::array<Axis, kMostSampledAxes> axes;
  Grid grid;
  // kLanes if the grid's first axis is the channels, and they divide it.
  int lanes = 1;
  Walk input;
  Walk coordinates;
  Walk output;

  CONVSERVE_HOST_DEVICE int64_t items() const { return grid.count() / lanes; }

  CONVSERVE_HOST_DEVICE void operator()(int64_t item) const {
    const int64_t position = item * lanes;
    const int64_t first = grid.offset(position, coordinates.steps);
    std::array<SampleRule::Taps, kMostSampledAxes> taps{};
    const int along = rule.tap_count();
    int count = 1;
    for (int i = 0; i < axis_count; ++i, count *= along) {
      taps[i] = rule.taps(coordinates.real<float>(first + (i * coordinate_step)), axes[i].length);
    }
    const int64_t image = grid.offset(position, input.steps);
    Lanes sum{};
    for (int tap = 0; tap < count; ++tap) {
      int64_t from = image;
      float weight = 1;
      bool is_inside = true;
      for (int i = 0, rest = tap; i < axis_count; ++i, rest /= along) {
        const int64_t at = taps[i].positions[rest % along];
        is_inside = is_inside && at >= 0;
        from += at * axes[i].step;
        weight *= taps[i].weights[rest % along];
      }
      if (!is_inside) continue;
      const Lanes x = load_lanes(input, from, input.steps[0], lanes);
      for (int lane = 0; lane < kLanes; ++lane) sum.values[lane] += weight * x.values[lane];
    }
    store_lanes(output, grid.offset(position, output.steps), output.steps[0], lanes, sum);
  }
};

}  // namespace convserve::cuda
