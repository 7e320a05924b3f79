// Part of microkernels.cpp: the register blocks of direct convolution.

// Where a few pixels read and write.
template <int kRows>
class TableRows {
 public:
  static constexpr bool kHasOneTap = false;

  HWY_INLINE explicit TableRows(const IgemmArguments& igemm)
      : pixels_(igemm.patch.pixels), sources_(igemm.sources) {}

  HWY_INLINE void advance() {
    pixels_ += kRows;
    sources_ += kRows;
  }

  // Calls `function(row, address)` for each pixel of an image with that pitch.
  template <class Float, class Function>
  HWY_INLINE void for_each(Float* image, int64_t pitch, const Function& function) const {
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      Float* address = image + (pixels_[row] * pitch);
      // Keeps the compiler from working out each vector's address by itself.
      asm("" : "+r"(address));
      function(row, address);
    }
  }

  // A little further along each row.
  HWY_INLINE void fetch_inputs(const float* const (&ends)[kRows], int64_t k) const {
    if (k >= -4 * kLineFloats) return;
    CONVSERVE_UNROLL for (const float* end : ends) __builtin_prefetch(end + k + (2 * kLineFloats));
  }

  // `entry` is a tap's first in the table.
  HWY_INLINE bool reads_only(const float* padding, int64_t entry) const {
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      if (HWY_LIKELY(sources_[entry + row] != padding)) return false;
    }
    return true;
  }
  HWY_INLINE void find(int64_t entry, int64_t input, const float* (&inputs)[kRows]) const {
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      inputs[row] = sources_[entry + row] + input;
    }
  }

 private:
  const int64_t* pixels_;
  const float* const* sources_;
};

// The same for one tap of evenly spaced pixels. It needs so few registers that none is spilled,
// which makes a thin layer a quarter faster: such a layer waits for its stores.
template <int kRows>
class EvenRows {
 public:
  static constexpr bool kHasOneTap = true;

  HWY_INLINE explicit EvenRows(const IgemmArguments& igemm)
      : pixel_(igemm.patch.pixels[0]), source_(igemm.sources[0]), step_(igemm.source_step) {}

  HWY_INLINE void advance() {
    pixel_ += kRows;
    source_ += kRows * step_;
    asm("" : "+r"(pixel_));
  }

  template <class Float, class Function>
  HWY_INLINE void for_each(Float* image, int64_t pitch, const Function& function) const {
    Float* address = image + (pixel_ * pitch);
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row, address += pitch) {
      asm("" : "+r"(address));
      function(row, address);
    }
  }

  // The next group of rows, which is far enough ahead for what another core has just written.
  HWY_INLINE void fetch_inputs(const float* const (&ends)[kRows], int64_t k) const {
    int64_t ahead = k + (kRows * step_);
    asm("" : "+r"(ahead));
    CONVSERVE_UNROLL for (const float* end : ends) __builtin_prefetch(end + ahead);
  }

  HWY_INLINE void find(int64_t /*entry*/, int64_t input, const float* (&inputs)[kRows]) const {
    const float* address = source_ + input;
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row, address += step_) {
      asm("" : "+r"(address));
      inputs[row] = address;
    }
  }

 private:
  int64_t pixel_;
  const float* source_;
  int64_t step_;
};

// Each step takes `kInputs` inputs, which is one or a pair.
template <int kVectors, int kRows, class Rows, int kInputs = 1>
struct Multiply {
  // Each row takes a general register as well.
  static constexpr int kMostRows = kVectors == kMostVectors ? 6 : 8;
  static constexpr int64_t kWidth = kVectors * kLanes;
  static constexpr int kUnrolled = kVectors > 2 && kInputs == 1 ? 4 : 8;
  static constexpr int64_t kOutputs = kWidth / kInputs;
  using Sums = Vector[kRows][kVectors];

  // What stays the same from one group of rows to the next. Its addresses are of the patch's first
  // channel, and the last vector is `last` floats after that.
  struct Call {
    Destination to;
    const Destination* bounds;
    int64_t last;
    int64_t count;

    HWY_INLINE int64_t offset(int vector) const {
      return vector == std::max(kVectors - 1, 1) ? last : vector * kLanes;
    }
    HWY_INLINE int64_t held() const { return kVectors == 1 ? count : kLanes; }
  };

  // It takes many groups of rows, since on a thin layer a call costs as much as a third of a group.
  HWY_FLATTEN static void run(IgemmArguments& igemm) {
    Call call{*igemm.destination, igemm.destination, igemm.patch.channels - kLanes,
              igemm.patch.channels};
    call.to.data += igemm.patch.channel;
    call.to.bias += igemm.patch.channel;
    if (call.to.residual != nullptr) call.to.residual += igemm.patch.channel;
    Prefetch prefetch{igemm.prefetch.next, igemm.prefetch.step * kUnrolled};
    Rows rows(igemm);
    for (int64_t left = igemm.patch.pixel_count; left > 0; left -= kRows, rows.advance()) {
      Sums sums;
      if (igemm.fetches_patch) fetch_patch(call.to, rows);
      if constexpr (kInputs == 1) {
        start(call, igemm.continues, rows, sums);
      } else {
        CONVSERVE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
          sums[i / kVectors][i % kVectors] = hn::Zero(kTag);
        }
      }
      if constexpr (Rows::kHasOneTap) {
        add_tap(igemm, rows, 0, 0, prefetch, sums);
      } else {
        add_taps(igemm, rows, prefetch, sums);
      }
      kInputs == 1 ? finish_rows(call, rows, sums)
                   : finish_pairs(call, igemm.continues, rows, sums);
    }
    igemm.prefetch.next = prefetch.next;
  }

  // The lines arrive during the arithmetic, so that the stores after it do not wait for them.
  HWY_INLINE static void fetch_patch(const Destination& to, const Rows& rows) {
    rows.for_each(to.data, to.pitch,
                  [](int /*row*/, float* data) { fetch_floats<kOutputs>(data); });
    if (to.residual == nullptr) return;
    rows.for_each(to.residual, to.residual_pitch,
                  [](int /*row*/, const float* residual) { fetch_floats<kOutputs>(residual); });
  }

  HWY_INLINE static void start(const Call& call, bool continues, const Rows& rows, Sums& sums) {
    const auto read = [&](int row, const float* from) HWY_ATTR {
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[row][v] = load(from + call.offset(v), call.held());
      }
    };
    if (HWY_UNLIKELY(continues)) {
      rows.for_each(call.to.data, call.to.pitch, read);
    } else {
      CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) read(row, call.to.bias);
    }
  }

  // The residual is all read before anything is stored, so it may be the destination itself.
  HWY_INLINE static void finish_rows(const Call& call, const Rows& rows, Sums& sums) {
    const Destination& to = call.to;
    if (to.residual != nullptr) {
      rows.for_each(to.residual, to.residual_pitch, [&](int row, const float* from) HWY_ATTR {
        CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[row][v] = hn::Add(sums[row][v], load(from + call.offset(v), call.held()));
        }
      });
    }
    // Read only now, or they would take two of the registers that the sums need.
    const Destination* bounds = call.bounds;
    asm volatile("" : "+r"(bounds));
    const Vector low = splat(bounds->low);
    const Vector high = splat(bounds->high);
    rows.for_each(to.data, to.pitch, [&](int row, float* data) HWY_ATTR {
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
        store(clamp(sums[row][v], low, high), data + call.offset(v), call.held());
      }
    });
  }

  HWY_INLINE static void finish_pairs(const Call& call, bool continues, const Rows& rows,
                                      Sums& sums) {
    constexpr int kWhole = (kVectors + 1) / 2;
    const auto for_each_whole = [&](const auto& function) HWY_ATTR {
      CONVSERVE_UNROLL for (int v = 0; v < kWhole; ++v) {
        function(v, v * kLanes, v + 1 < kWhole ? kLanes : call.count - (v * kLanes));
      }
    };
    const auto add = [&](int row, const float* from) HWY_ATTR {
      for_each_whole([&](int v, int64_t first, int64_t count) HWY_ATTR {
        sums[row][v] = hn::Add(sums[row][v], load(from + first, count));
      });
    };
    CONVSERVE_UNROLL for (auto& row : sums) {
      CONVSERVE_UNROLL for (int v = 0; v < kWhole; ++v) {
        const Vector upper = row[std::min((2 * v) + 1, kVectors - 1)];
        row[v] = hn::Add(hn::ConcatEven(kTag, upper, row[2 * v]),
                         hn::ConcatOdd(kTag, upper, row[2 * v]));
      }
    }
    const Destination& to = call.to;
    if (HWY_UNLIKELY(continues)) {
      rows.for_each(to.data, to.pitch, add);
    } else {
      CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) add(row, to.bias);
    }
    if (to.residual != nullptr) rows.for_each(to.residual, to.residual_pitch, add);
    const Destination* bounds = call.bounds;
    asm volatile("" : "+r"(bounds));
    const Vector low = splat(bounds->low);
    const Vector high = splat(bounds->high);
    rows.for_each(to.data, to.pitch, [&](int row, float* data) HWY_ATTR {
      for_each_whole([&](int v, int64_t first, int64_t count)
                         HWY_ATTR { store(clamp(sums[row][v], low, high), data + first, count); });
    });
  }

  template <int kCount = kInputs>
  HWY_INLINE static void add_input(const float* const (&inputs)[kRows], int64_t k,
                                   const float* filters, Sums& sums) {
    Vector weights[kVectors];
    CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = load(filters + (v * kLanes));
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector input = kCount == 1 ? splat(inputs[row][k]) : splat_pair(inputs[row] + k);
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
        accumulate(sums[row][v], input, weights[v]);
      }
    }
  }

  HWY_INLINE static void add_taps(const IgemmArguments& igemm, const Rows& rows, Prefetch& prefetch,
                                  Sums& sums) {
    int64_t entry = 0;
    for (const int64_t tap : igemm.taps) {
      if (!rows.reads_only(igemm.padding, entry)) add_tap(igemm, rows, entry, tap, prefetch, sums);
      entry += igemm.sources_pitch;
    }
  }

  HWY_INLINE static void add_tap(const IgemmArguments& igemm, const Rows& rows, int64_t entry,
                                 int64_t tap, Prefetch& prefetch, Sums& sums) {
    // The index counts up to zero, which frees the register that a bound would take.
    const float* ends[kRows];
    rows.find(entry, igemm.first_input + igemm.depth, ends);
    const int64_t odd = kInputs == 2 ? igemm.depth & 1 : 0;
    const float* filters = igemm.filters + (tap * (igemm.depth + odd) * kOutputs);
    int64_t k = -igemm.depth;
    if (odd != 0) {
      add_input<1>(ends, k++, filters, sums);
      filters += kWidth;
    }
    for (; k % kUnrolled != 0; k += kInputs, filters += kWidth) add_input(ends, k, filters, sums);
    for (; k != 0; k += kUnrolled, filters += kUnrolled * kOutputs) {
      fetch_lines(prefetch);
      rows.fetch_inputs(ends, k);
      const float* inputs[kRows];
      CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
        inputs[row] = ends[row] + k;
        // One vector uses each input as an operand in memory, which is quick only without an index.
        if (kVectors == 1 && kInputs == 1 && kHas32Registers) asm("" : "+r"(inputs[row]));
      }
      CONVSERVE_UNROLL for (int i = 0; i < kUnrolled; i += kInputs) {
        add_input(inputs, i, filters + (i * kOutputs), sums);
      }
    }
  }
};

template <int kVectors, int kRows>
using MultiplyFromTable = Multiply<kVectors, kRows, TableRows<kRows>>;
template <int kVectors, int kRows>
using MultiplyEvenlySpaced = Multiply<kVectors, kRows, EvenRows<kRows>>;
template <int kVectors, int kRows>
using MultiplyPairsFromTable = Multiply<kVectors, kRows, TableRows<kRows>, 2>;
template <int kVectors, int kRows>
using MultiplyEvenlySpacedPairs = Multiply<kVectors, kRows, EvenRows<kRows>, 2>;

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
