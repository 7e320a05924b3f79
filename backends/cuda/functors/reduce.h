#pragma once

#include <limits>

#include "backends/cuda/functors/elements.h"

namespace convserve::cuda {

// One round of a reduction, in double precision and in a fixed order. The first round reads the
// tensor, each later one the partial results of the one before, and the last writes the result.
struct ReduceFunctor {
  enum class Form : uint8_t {
    // As ReduceKind.
    Sum,
    Mean,
    Max,
    Min,
    Prod,
    L2,
    ArgMax,
    ArgMin,
    // These write two results: the mean and the variance, the mean and 1 / deviation, and the
    // largest value and the logarithm of the sum of exponentials about it.
    Moments,
    Normalizer,
    Softmax,
  };

  struct Partial {
    double first = 0;
    // An index, a sum of squares or a sum of exponentials.
    double second = 0;
  };

  Form form = Form::Sum;
  bool takes_last_index = false;
  // If it is not negative, an ArgMax gives this in place of a NaN's position.
  int nan_mark = -1;
  double epsilon = 0;
  Grid kept;
  Grid reduced;
  // These walk `kept`.
  Walk input;
  Walk output;
  Steps reduced_steps{};
  // From the first result to the second.
  int64_t second_offset = 0;

  // For each kept position: the partial results that it reads, and those that it writes. It reads
  // the tensor if `source` is null, and writes the result if `target` is.
  int64_t source_parts = 0;
  int64_t parts = 1;
  const Partial* source = nullptr;
  Partial* target = nullptr;
  // Whether neighbouring items take one position's parts, since those are neighbours in memory.
  bool reduces_innermost = false;
  // The neighbouring elements that a first round reads at once. They must divide the innermost
  // axis.
  int lanes = 1;

  CONVSERVE_HOST_DEVICE int positions_per_item() const { return reduces_innermost ? 1 : lanes; }
  CONVSERVE_HOST_DEVICE int64_t items() const {
    return kept.count() * parts / positions_per_item();
  }

  CONVSERVE_HOST_DEVICE bool takes_moments() const {
    return form == Form::Moments || form == Form::Normalizer;
  }

  CONVSERVE_HOST_DEVICE Partial identity() const {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    switch (form) {
      case Form::Max:
      case Form::Softmax: return {-kInfinity, 0};
      case Form::Min: return {kInfinity, 0};
      case Form::Prod: return {1, 0};
      case Form::ArgMax:
      case Form::ArgMin: return {0, -1};
      default: return {};
    }
  }

  // Moments are taken about the first element, so that a large mean does not cancel.
  CONVSERVE_HOST_DEVICE Partial of(double x, int64_t index, double about) const {
    if (takes_moments()) return {x - about, (x - about) * (x - about)};
    if (form == Form::L2) return {x * x, 0};
    return {x, form == Form::Softmax ? 1 : static_cast<double>(index)};
  }

  CONVSERVE_HOST_DEVICE bool is_better(const Partial& b, const Partial& a) const {
    if (a.second < 0 || b.second < 0) return a.second < 0;
    // As in PyTorch, a NaN beats every number.
    if (std::isnan(a.first) != std::isnan(b.first)) return std::isnan(b.first);
    if (a.first == b.first || std::isnan(a.first)) return (b.second > a.second) == takes_last_index;
    return form == Form::ArgMax ? b.first > a.first : b.first < a.first;
  }

  CONVSERVE_HOST_DEVICE Partial merged(const Partial& a, const Partial& b) const {
    switch (form) {
      case Form::Max: return b.first > a.first || std::isnan(b.first) ? b : a;
      case Form::Min: return b.first < a.first || std::isnan(b.first) ? b : a;
      case Form::Prod: return {a.first * b.first, 0};
      case Form::ArgMax:
      case Form::ArgMin: return is_better(b, a) ? b : a;
      case Form::Softmax: {
        if (a.first == b.first) return {a.first, a.second + b.second};
        const Partial& high = b.first > a.first ? b : a;
        const Partial& low = b.first > a.first ? a : b;
        return {high.first, high.second + (low.second * std::exp(low.first - high.first))};
      }
      default: return {a.first + b.first, a.second + b.second};
    }
  }

  CONVSERVE_HOST_DEVICE void finish(int64_t to, Partial total, double about) const {
    const auto count = static_cast<double>(reduced.count());
    if (takes_moments()) {
      const double mean = total.first / count;
      const double spread = (total.second / count) - (mean * mean);
      const double variance = spread < 0 ? 0 : spread;
      total = {about + mean, form == Form::Moments ? variance : 1 / std::sqrt(variance + epsilon)};
    }
    if (form == Form::Softmax) total.second = std::log(total.second);
    if (nan_mark >= 0 && std::isnan(total.first)) total.second = nan_mark;
    if (form == Form::Mean) total.first /= count;
    if (form == Form::L2) total.first = std::sqrt(total.first);
    output.set_real(to, form == Form::ArgMax || form == Form::ArgMin ? total.second : total.first);
    if (form >= Form::Moments) output.set_real(to + second_offset, total.second);
  }

  CONVSERVE_HOST_DEVICE double about(int64_t position) const {
    return takes_moments() ? input.real<double>(kept.offset(position, input.steps)) : 0;
  }

  CONVSERVE_HOST_DEVICE void store(int64_t slot, int64_t position, const Partial& total) const {
    if (target != nullptr) {
      target[slot] = total;
    } else {
      finish(kept.offset(position, output.steps), total, about(position));
    }
  }

  CONVSERVE_HOST_DEVICE Partial total_of_elements(int64_t position, int64_t part) const {
    const int64_t base = kept.offset(position, input.steps);
    const double centre = about(position);
    Partial total = identity();
    for (int64_t i = part; i < source_parts; i += parts) {
      const auto x = input.real<double>(base + reduced.offset(i, reduced_steps));
      total = merged(total, of(x, i, centre));
    }
    return total;
  }

  CONVSERVE_HOST_DEVICE Partial total_of_parts(int64_t position, int64_t part) const {
    const int64_t first = reduces_innermost ? position * source_parts : position;
    const int64_t step = reduces_innermost ? 1 : kept.count();
    Partial total = identity();
    for (int64_t i = part; i < source_parts; i += parts) {
      total = merged(total, source[first + (i * step)]);
    }
    return total;
  }

  // The lanes are neighbouring elements of one position.
  CONVSERVE_HOST_DEVICE Partial total_along_lanes(int64_t position, int64_t part) const {
    const int64_t base = kept.offset(position, input.steps);
    const double centre = about(position);
    Partial total = identity();
    for (int64_t i = part * kLanes; i < source_parts; i += parts * kLanes) {
      const Lanes x =
          load_lanes(input, base + reduced.offset(i, reduced_steps), reduced_steps[0], kLanes);
      for (int lane = 0; lane < kLanes; ++lane) {
        total = merged(total, of(x.values[lane], i + lane, centre));
      }
    }
    return total;
  }

  // Each lane is a position.
  CONVSERVE_HOST_DEVICE void reduce_across_lanes(int64_t slot, int64_t first, int64_t part) const {
    const int64_t base = kept.offset(first, input.steps);
    std::array<double, kLanes> centres{};
    std::array<Partial, kLanes> totals;
    for (int lane = 0; lane < kLanes; ++lane) {
      centres[lane] = about(first + lane);
      totals[lane] = identity();
    }
    for (int64_t i = part; i < source_parts; i += parts) {
      const Lanes x =
          load_lanes(input, base + reduced.offset(i, reduced_steps), input.steps[0], kLanes);
      for (int lane = 0; lane < kLanes; ++lane) {
        totals[lane] = merged(totals[lane], of(x.values[lane], i, centres[lane]));
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) store(slot + lane, first + lane, totals[lane]);
  }

  CONVSERVE_HOST_DEVICE void operator()(int64_t item) const {
    const int64_t slot = item * positions_per_item();
    const int64_t positions = kept.count();
    const int64_t position = reduces_innermost ? slot / parts : slot % positions;
    const int64_t part = reduces_innermost ? slot % parts : slot / positions;
    if (source != nullptr) {
      store(slot, position, total_of_parts(position, part));
    } else if (lanes == 1) {
      store(slot, position, total_of_elements(position, part));
    } else if (reduces_innermost) {
      store(slot, position, total_along_lanes(position, part));
    } else {
      reduce_across_lanes(slot, position, part);
    }
  }
};

}  // namespace convserve::cuda
