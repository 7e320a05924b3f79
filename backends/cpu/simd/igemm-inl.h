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

  // What stays the same from one group of rows to the next. Its addresses are of the patch's first
  // channel, and the last vector is `last` floats after that.
  struct Call {
    Destination to;
    const Destination* bounds;
    int64_t last;
    int64_t count;
    int64_t first_input;
    int64_t depth;
    const float* filters;

    HWY_INLINE int64_t offset(int vector) const {
      return vector == std::max(kVectors - 1, 1) ? last : vector * kLanes;
    }
    HWY_INLINE int64_t held() const { return kVectors == 1 ? count : kLanes; }
  };

  // It takes many groups of rows, since on a thin layer a call costs as much as a third of a group.
  HWY_FLATTEN static void run(IgemmArguments& given) {
    const IgemmArguments igemm = given;
    Call call{*igemm.destination,   igemm.destination, igemm.patch.channels - kLanes,
              igemm.patch.channels, igemm.first_input, igemm.depth,
              igemm.filters};
    call.to.data += igemm.patch.channel;
    call.to.bias += igemm.patch.channel;
    if (call.to.residual != nullptr) call.to.residual += igemm.patch.channel;
    Prefetch prefetch = igemm.prefetch;
    if (kWidth <= 16) prefetch.step *= 2;
    for (int64_t first = 0; first < igemm.patch.pixel_count; first += kRows) {
      const int64_t* const pixels = igemm.patch.pixels + first;
      Sums sums;
      if (igemm.fetches_patch) fetch_patch(call.to, pixels);
      start(call, igemm.continues, pixels, sums);
      const float* const* sources = igemm.sources + first;
      for (const int64_t tap : igemm.taps) {
        if (!reads_only<kRows>(igemm.padding, sources)) {
          if constexpr (kVectors == 1) {
            add_tap_to_one_vector(call, sources, tap, prefetch, sums);
          } else {
            add_tap(call, sources, tap, prefetch, sums);
          }
        }
        sources += igemm.sources_pitch;
      }
      finish_rows(call, pixels, sums);
    }
    given.prefetch.next = prefetch.next;
  }

  // The lines arrive during the arithmetic, so that the stores after it do not wait for them.
  HWY_INLINE static void fetch_patch(const Destination& to, const int64_t* pixels) {
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      CONVSERVE_UNROLL for (int64_t lane = 0; lane < kWidth; lane += kLineFloats) {
        __builtin_prefetch(to.data + (pixels[row] * to.pitch) + lane);
        if (to.residual != nullptr) {
          __builtin_prefetch(to.residual + (pixels[row] * to.residual_pitch) + lane);
        }
      }
    }
  }

  HWY_INLINE static void start(const Call& call, bool continues, const int64_t* pixels,
                               Sums& sums) {
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      const float* from = continues ? call.to.data + (pixels[row] * call.to.pitch) : call.to.bias;
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[row][v] = load(from + call.offset(v), call.held());
      }
    }
  }

  // The residual is all read before anything is stored, so it may be the destination itself.
  HWY_INLINE static void finish_rows(const Call& call, const int64_t* pixels, Sums& sums) {
    const Destination& to = call.to;
    if (to.residual != nullptr) {
      CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
        const float* from = to.residual + (pixels[row] * to.residual_pitch);
        asm("" : "+r"(from));
        CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[row][v] = hn::Add(sums[row][v], load(from + call.offset(v), call.held()));
        }
      }
    }
    // Read only now, or they would take two of the registers that the sums need.
    const Destination* bounds = call.bounds;
    asm volatile("" : "+r"(bounds));
    const Vector low = splat(bounds->low);
    const Vector high = splat(bounds->high);
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      float* data = to.data + (pixels[row] * to.pitch);
      // Keeps the compiler from working out each vector's address by itself.
      asm("" : "+r"(data));
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
        store(clamp(sums[row][v], low, high), data + call.offset(v), call.held());
      }
    }
  }

  HWY_INLINE static void add_tap(const Call& call, const float* const* sources, int64_t tap,
                                 Prefetch& prefetch, Sums& sums) {
    // The index counts up to zero, which frees the register that a bound would take.
    const float* ends[kRows];
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      ends[row] = sources[row] + call.first_input + call.depth;
    }
    const float* filters = call.filters + (tap * call.depth * kWidth);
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
    int64_t k = -call.depth;
    if (k % 2 != 0) add(k++);
    for (; k != 0; k += 2) {
      fetch_more(prefetch);
      add(k);
      if (kWidth > 16) fetch_more(prefetch);
      add(k + 1);
    }
  }

  // Here each input is used once, as an operand in memory, which is quick only without an index.
  HWY_INLINE static void add_tap_to_one_vector(const Call& call, const float* const* sources,
                                               int64_t tap, Prefetch& prefetch, Sums& sums) {
    const float* inputs[kRows];
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      inputs[row] = sources[row] + call.first_input;
    }
    const float* filters = call.filters + (tap * call.depth * kLanes);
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
    int64_t left = call.depth;
    for (; left >= 8; left -= 8) add(std::integral_constant<int, 8>{});
    for (; left > 0; --left) add(std::integral_constant<int, 1>{});
  }
};

// Its filters are [tap][vector of the depth][output][lane].
template <int kOutputs, int kRows>
struct MultiplyAlongDepth {
  static constexpr int kMostRows = kHas32Registers ? 6 : (kOutputs > 3 ? 2 : 6 / kOutputs + 1);
  using Sums = Vector[kRows][kOutputs];

  static void run(IgemmArguments& igemm) {
    for (int64_t first = 0; first < igemm.patch.pixel_count; first += kRows) run_rows(igemm, first);
  }

  HWY_INLINE static void run_rows(const IgemmArguments& igemm, int64_t first) {
    Sums sums;
    CONVSERVE_UNROLL for (int i = 0; i < kRows * kOutputs; ++i) {
      sums[i / kOutputs][i % kOutputs] = hn::Zero(kTag);
    }
    const float* const* sources = igemm.sources + first;
    for (const int64_t tap : igemm.taps) {
      add_tap(igemm, sources, tap, sums);
      sources += igemm.sources_pitch;
    }
    HWY_ALIGN float totals[kRows][kLanes] = {};
    CONVSERVE_UNROLL for (int i = 0; i < kRows * kOutputs; ++i) {
      totals[i / kOutputs][i % kOutputs] = hn::ReduceSum(kTag, sums[i / kOutputs][i % kOutputs]);
    }
    const Destination to = *igemm.destination;
    Patch patch = igemm.patch;
    patch.pixels += first;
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
