// Part of microkernels.cpp: the register blocks of direct convolution.

template <int kRows>
HWY_INLINE bool reads_only(const float* padding, const float* const* sources) {
  CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
    if (HWY_LIKELY(sources[row] != padding)) return false;
  }
  return true;
}

template <int kVectors, int kRows>
struct Multiply {
  // Each row takes a general register as well.
  static constexpr int kMostRows = kVectors == kMostVectors ? 6 : 8;
  static constexpr int64_t kWidth = kVectors * kLanes;
  using Sums = Vector[kRows][kVectors];

  HWY_FLATTEN static void run(IgemmArguments& igemm) {
    Sums sums;
    if (igemm.fetches_patch) fetch_patch(*igemm.destination, igemm.patch);
    start(igemm, sums);
    const float* const* sources = igemm.sources;
    for (const int64_t tap : igemm.taps) {
      if (!reads_only<kRows>(igemm.padding, sources)) {
        if constexpr (kVectors == 1) {
          add_tap_to_one_vector(igemm, sources, tap, sums);
        } else {
          add_tap(igemm, sources, tap, sums);
        }
      }
      sources += igemm.sources_pitch;
    }
    const Destination to = *igemm.destination;
    const Patch patch = igemm.patch;
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      const int64_t pixel = patch.pixels[row];
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
        finish(sums[row][v], to, pixel, channel_of(patch, v), count_of(patch));
      }
    }
  }

  HWY_INLINE static int64_t channel_of(const Patch& patch, int vector) {
    const bool may_overlap = vector == std::max(kVectors - 1, 1);
    return patch.channel + (may_overlap ? patch.channels - kLanes : vector * kLanes);
  }
  HWY_INLINE static int64_t count_of(const Patch& patch) {
    return kVectors == 1 ? patch.channels : kLanes;
  }

  // The lines arrive during the arithmetic, so that the stores after it do not wait for them.
  HWY_INLINE static void fetch_patch(const Destination& to, const Patch& patch) {
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      const int64_t pixel = patch.pixels[row];
      CONVSERVE_UNROLL for (int64_t lane = 0; lane < kWidth; lane += kLineFloats) {
        const int64_t channel = patch.channel + lane;
        __builtin_prefetch(to.data + (pixel * to.pitch) + channel);
        if (to.residual != nullptr) {
          __builtin_prefetch(to.residual + (pixel * to.residual_pitch) + channel);
        }
      }
    }
  }

  HWY_INLINE static void start(const IgemmArguments& igemm, Sums& sums) {
    const Destination& to = *igemm.destination;
    const Patch& patch = igemm.patch;
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      const float* from = igemm.continues ? to.data + (patch.pixels[row] * to.pitch) : to.bias;
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[row][v] = load(from + channel_of(patch, v), count_of(patch));
      }
    }
  }

  HWY_INLINE static void add_tap(IgemmArguments& igemm, const float* const* sources, int64_t tap,
                                 Sums& sums) {
    // The index counts up to zero, which frees the register that a bound would take.
    const float* ends[kRows];
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      ends[row] = sources[row] + igemm.first_input + igemm.depth;
    }
    const float* filters = igemm.filters + (tap * igemm.depth * kWidth);
    Prefetch prefetch = igemm.prefetch;
    if (kWidth <= 16) prefetch.step *= 2;
    const auto add = [&](int64_t k) HWY_ATTR {
      Vector weights[kVectors];
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = load(filters + (v * kLanes));
      filters += kWidth;
      CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
        const Vector input = splat(ends[row][k]);
        CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[row][v] = hn::MulAdd(input, weights[v], sums[row][v]);
        }
      }
    };
    int64_t k = -igemm.depth;
    if (k % 2 != 0) add(k++);
    for (; k != 0; k += 2) {
      fetch_more(prefetch);
      add(k);
      if (kWidth > 16) fetch_more(prefetch);
      add(k + 1);
    }
    igemm.prefetch.next = prefetch.next;
  }

  // Here each input is used once, as an operand in memory, which is quick only without an index.
  HWY_INLINE static void add_tap_to_one_vector(IgemmArguments& igemm, const float* const* sources,
                                               int64_t tap, Sums& sums) {
    const float* inputs[kRows];
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      inputs[row] = sources[row] + igemm.first_input;
    }
    const float* filters = igemm.filters + (tap * igemm.depth * kLanes);
    Prefetch prefetch{igemm.prefetch.next, 2 * igemm.prefetch.step};
    const auto add = [&](auto steps) HWY_ATTR {
      CONVSERVE_UNROLL for (int k = 0; k < steps; ++k) {
        const Vector weights = load(filters + (k * kLanes));
        if (k % 2 == 0) fetch_more(prefetch);
        CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
          sums[row][0] = hn::MulAdd(splat(inputs[row][k]), weights, sums[row][0]);
        }
      }
      filters += steps * kLanes;
      CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
        inputs[row] += steps;
        asm("" : "+r"(inputs[row]));
      }
    };
    int64_t left = igemm.depth;
    for (; left >= 8; left -= 8) add(std::integral_constant<int, 8>{});
    for (; left > 0; --left) add(std::integral_constant<int, 1>{});
    igemm.prefetch.next = prefetch.next;
  }
};

// Its filters are [tap][vector of the depth][output][lane].
template <int kOutputs, int kRows>
struct MultiplyAlongDepth {
  static constexpr int kMostRows = kHas32Registers ? 6 : (kOutputs > 3 ? 2 : 6 / kOutputs + 1);
  using Sums = Vector[kRows][kOutputs];

  static void run(IgemmArguments& igemm) {
    Sums sums;
    CONVSERVE_UNROLL for (int i = 0; i < kRows * kOutputs; ++i) {
      sums[i / kOutputs][i % kOutputs] = hn::Zero(kTag);
    }
    const float* const* sources = igemm.sources;
    for (const int64_t tap : igemm.taps) {
      add_tap(igemm, sources, tap, sums);
      sources += igemm.sources_pitch;
    }
    HWY_ALIGN float totals[kRows][kLanes] = {};
    CONVSERVE_UNROLL for (int i = 0; i < kRows * kOutputs; ++i) {
      totals[i / kOutputs][i % kOutputs] = hn::ReduceSum(kTag, sums[i / kOutputs][i % kOutputs]);
    }
    const Destination to = *igemm.destination;
    const Patch patch = igemm.patch;
    for (int row = 0; row < kRows; ++row) {
      const float* from = igemm.continues ? to.data + (patch.pixels[row] * to.pitch) : to.bias;
      finish(hn::Add(load(totals[row]), load(from + patch.channel, kOutputs)), to,
             patch.pixels[row], patch.channel, kOutputs);
    }
  }

  HWY_INLINE static void add_tap(const IgemmArguments& igemm, const float* const* sources,
                                 int64_t tap, Sums& sums) {
    const float* filters = igemm.filters + (tap * igemm.depth * kOutputs);
    const int64_t end = igemm.first_input + igemm.depth;
    for (int64_t k = igemm.first_input; k < end; k += kLanes, filters += kOutputs * kLanes) {
      Vector weights[kOutputs];
      CONVSERVE_UNROLL for (int o = 0; o < kOutputs; ++o) weights[o] = load(filters + (o * kLanes));
      CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
        const Vector input = load(sources[row] + k);
        CONVSERVE_UNROLL for (int o = 0; o < kOutputs; ++o) {
          sums[row][o] = hn::MulAdd(input, weights[o], sums[row][o]);
        }
      }
    }
  }
};
