#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "backends/cpu/vectorized.h"
#include "backends/device.h"

namespace convserve::cpu {

// Walks an output and up to three inputs together, in the output's memory order, merging axes
// wherever all of them allow.
class LoopNest {
 public:
  // In elements: the output's, then each input's.
  using Offsets = std::array<int64_t, 4>;

  struct Axis {
    int64_t size = 1;
    Offsets strides{};
  };

  LoopNest(const View& output, const std::vector<Strides>& inputs);

  const std::vector<Axis>& axes() const { return axes_; }
  const Offsets& inner_strides() const { return axes_.front().strides; }

  const Offsets& run_strides() const { return axes_[1].strides; }

  // Calls `visit(offsets, count, runs)` for evenly spaced runs of elements along the innermost
  // axis. A position takes as long as `cost` elements would.
  template <class Visit>
  void for_each_run(Team team, const Visit& visit, int64_t cost = 1) const {
    if (is_small_map()) {
      const Axis& inner = axes_[0];
      const auto visit_channels = [&](int64_t begin, int64_t end) {
        Offsets offsets{};
        advance(offsets, inner, begin * kChannelBlock);
        visit(offsets, std::min(end * kChannelBlock, inner.size) - (begin * kChannelBlock),
              axes_[1].size);
      };
      team.for_ranges(ceil_divide(inner.size, kChannelBlock), kChannelBlock * axes_[1].size * cost,
                      visit_channels);
      return;
    }
    team.for_ranges(elements_, cost, [&](int64_t begin, int64_t end) {
      std::array<int64_t, kMaxRank> index{};
      Offsets offsets{};
      int64_t rest = begin;
      for (size_t i = 0; i < axes_.size(); ++i) {
        index[i] = rest % axes_[i].size;
        rest /= axes_[i].size;
        advance(offsets, axes_[i], index[i]);
      }
      while (begin < end) {
        const int64_t count = std::min(axes_[0].size - index[0], end - begin);
        const int64_t runs =
            count < axes_[0].size ? 1 : std::min(axes_[1].size - index[1], (end - begin) / count);
        visit(offsets, count, runs);
        begin += count * runs;
        advance(offsets, axes_[0], -index[0]);
        index[0] = 0;
        for (size_t i = 1; i < axes_.size(); ++i) {
          const int64_t steps = i == 1 ? runs : 1;
          advance(offsets, axes_[i], steps);
          index[i] += steps;
          if (index[i] < axes_[i].size) break;
          advance(offsets, axes_[i], -axes_[i].size);
          index[i] = 0;
        }
      }
    });
  }

 private:
  static constexpr int64_t kChannelBlock = 64;

  // Convolutions share out such a map by its channels. If this does too, they stay in their cores.
  bool is_small_map() const {
    return axes_.size() == 2 && axes_[0].size >= 4 * kChannelBlock && axes_[1].size > 1 &&
           axes_[1].size <= 64;
  }

  static void advance(Offsets& offsets, const Axis& axis, int64_t steps) {
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += steps * axis.strides[i];
  }

  // Innermost first, and at least two.
  std::vector<Axis> axes_;
  int64_t elements_;
};

// For an element-wise operator, with its inputs broadcast against its output.
LoopNest broadcast_loop(const KernelRequest& request);

}  // namespace convserve::cpu
