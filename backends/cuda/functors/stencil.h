#pragma once

#include <limits>

#include "backends/cuda/functors/elements.h"
#include "graph/ops/positions.h"

namespace convserve::cuda {

// Pooling and interpolation: each output combines a box of inputs, whose weights are a product of
// one factor for each axis.
struct StencilFunctor {
  enum class Form : uint8_t { Max, Average, Interpolate };

  // An axis on which an output reads several inputs.
  struct Window {
    // Which of the grid's axes, and where the output's region starts on it.
    int axis = 0;
    int64_t begin = 0;
    // In the input, whose `resize.input` is its whole length for pooling too.
    int64_t step = 0;
    ResizeAxis resize;
    int64_t kernel = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad_before = 0;
    int64_t pad_after = 0;
  };

  // The positions first, first + dilation, ... that one output reads on one axis. It has no
  // initial values, which every thread would store for each axis that it does not use.
  struct Taps {
    int64_t first;
    int64_t count;
    double centre;
  };

  Form form = Form::Max;
  bool counts_padding = false;
  ResizeRule rule;
  Grid grid;
  int lanes = 1;
  // Its steps are zero on the windows' axes.
  Walk input;
  // Where position 0 of those axes would be, from the region's first element.
  int64_t origin = 0;
  Walk output;
  int window_count = 0;
  std::array<Window, kMostAxes> windows;

  CONVSERVE_HOST_DEVICE int64_t items() const { return grid.count() / lanes; }

  // How many of a window's taps lie before `end`.
  CONVSERVE_HOST_DEVICE static int64_t taps_before(const Window& window, int64_t start,
                                                   int64_t end) {
    return end <= start
               ? 0
               : std::min((end - start + window.dilation - 1) / window.dilation, window.kernel);
  }

  // Also multiplies `divisor` by the taps that count towards an average.
  CONVSERVE_HOST_DEVICE Taps taps_of(const Window& window, int64_t position, float& divisor) const {
    for (int axis = 0; axis < window.axis; ++axis) position /= grid.sizes[axis];
    position = window.begin + (position % grid.sizes[window.axis]);
    if (form == Form::Interpolate) {
      const ResizeRule::Support under = rule.support(window.resize, position);
      return {under.begin, under.end - under.begin, under.centre};
    }
    const int64_t start = (position * window.stride) - window.pad_before;
    const int64_t skipped = taps_before(window, start, 0);
    const int64_t count = taps_before(window, start, window.resize.input) - skipped;
    const int64_t with_padding = taps_before(window, start, window.resize.input + window.pad_after);
    divisor *= static_cast<float>(counts_padding ? with_padding : count);
    return {start + (skipped * window.dilation), count, 0};
  }

  // Adds one tap's offset to `from`, and returns its weight.
  CONVSERVE_HOST_DEVICE float locate(const std::array<Taps, kMostAxes>& taps, int64_t tap,
                                     int64_t& from) const {
    double weight = 1;
    for (int i = 0; i < window_count; ++i) {
      const Window& window = windows[i];
      const int64_t position = taps[i].first + (tap % taps[i].count * window.dilation);
      tap /= taps[i].count;
      from += window.resize.nearest_inside(position) * window.step;
      if (form == Form::Interpolate) weight *= rule.weight(window.resize, taps[i].centre, position);
    }
    return static_cast<float>(weight);
  }

  CONVSERVE_HOST_DEVICE void include(Lanes& result, int64_t from, float weight) const {
    const Lanes x = load_lanes(input, from, input.steps[0], lanes);
    for (int lane = 0; lane < kLanes; ++lane) {
      float& held = result.values[lane];
      const float value = x.values[lane];
      const float larger = value > held || std::isnan(value) ? value : held;
      held = form == Form::Max ? larger : held + (weight * value);
    }
  }

  CONVSERVE_HOST_DEVICE void operator()(int64_t item) const {
    const int64_t position = item * lanes;
    std::array<Taps, kMostAxes> taps;
    int64_t count = 1;
    float divisor = 1;
    for (int i = 0; i < window_count; ++i) {
      taps[i] = taps_of(windows[i], position, divisor);
      count *= taps[i].count;
    }
    const int64_t base = origin + grid.offset(position, input.steps);
    Lanes result{};
    for (float& value : result.values) {
      value = form == Form::Max ? -std::numeric_limits<float>::infinity() : 0;
    }
    float total = 0;
    for (int64_t tap = 0; tap < count; ++tap) {
      int64_t from = base;
      const float weight = locate(taps, tap, from);
      if (weight != 0 || !rule.antialias) include(result, from, weight);
      total += weight;
    }
    // A filter that covers nothing takes the element nearest to it.
    if (form == Form::Interpolate && total == 0) {
      int64_t from = base;
      locate(taps, 0, from);
      include(result, from, total = 1);
    }
    divisor = form == Form::Interpolate ? total : std::max(divisor, 1.0F);
    for (float& value : result.values) value = form == Form::Max ? value : value / divisor;
    store_lanes(output, grid.offset(position, output.steps), output.steps[0], lanes, result);
  }
};

}  // namespace convserve::cuda
