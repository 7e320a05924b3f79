// Part of microkernels.cpp: depthwise convolution, and convolution in narrow groups. A block of
// neighbouring pixels loads each input once for all of the taps in a row that use it.
//
// These four say what a vector of outputs reads for input k of each one's group.

struct OwnChannel {
  HWY_INLINE static int64_t depth(const DepthwiseRows& /*rows*/) { return 1; }
  HWY_INLINE OwnChannel(int64_t /*group_size*/, int64_t channel, int64_t /*k*/) : first(channel) {}
  HWY_INLINE static Vector read(const float* from) { return load(from); }
  int64_t first;
};

// For groups of whole vectors, whose size is a power of two.
struct SharedChannel {
  HWY_INLINE static int64_t depth(const DepthwiseRows& rows) { return rows.group_size; }
  HWY_INLINE SharedChannel(int64_t group_size, int64_t channel, int64_t k)
      : first((channel & -group_size) + k) {}
  HWY_INLINE static Vector read(const float* from) { return splat(*from); }
  int64_t first;
};

// For groups of which a vector holds several.
struct ShuffledChannels {
  static constexpr hn::RebindToSigned<decltype(kTag)> kIntegers{};
  HWY_INLINE static int64_t depth(const DepthwiseRows& rows) { return rows.group_size; }
  HWY_INLINE ShuffledChannels(int64_t group_size, int64_t channel, int64_t k)
      : first(channel),
        lanes(hn::Add(hn::And(hn::Iota(kIntegers, 0), hn::Set(kIntegers, int32_t(-group_size))),
                      hn::Set(kIntegers, int32_t(k)))) {}
  HWY_INLINE Vector read(const float* from) const {
    return hn::TableLookupLanes(load(from), hn::IndicesFromVec(kTag, lanes));
  }
  int64_t first;
  hn::Vec<decltype(kIntegers)> lanes;
};

// The same for groups of four, which some processors shuffle much faster.
struct ChannelOfFour {
  static constexpr hn::RebindToSigned<decltype(kTag)> kIntegers{};
  HWY_INLINE static int64_t depth(const DepthwiseRows& /*rows*/) { return 4; }
  HWY_INLINE ChannelOfFour(int64_t /*group_size*/, int64_t channel, int64_t k)
      : first(channel), bytes(hn::Set(kIntegers, int32_t(0x03020100 + (k * 0x04040404)))) {}
  HWY_INLINE Vector read(const float* from) const {
    return hn::BitCast(kTag, hn::TableLookupBytes(hn::BitCast(kIntegers, load(from)), bytes));
  }
  int64_t first;
  hn::Vec<decltype(kIntegers)> bytes;
};

template <int kTaps, int kStride, class Input>
struct Depthwise {
  // With seven taps, all that sixteen registers hold.
  static constexpr int kPixels = 7;
  static constexpr int kColumns = ((kPixels - 1) * kStride) + kTaps;
  static constexpr uint32_t kAllColumns = (1U << kColumns) - 1;
  using Sums = Vector[kPixels];

  HWY_FLATTEN static void run(const DepthwiseRows& given, const Destination& destination) {
    const DepthwiseRows rows = given;
    const Destination to = destination;
    for (int64_t first = 0; first < rows.pixel_count; first += kPixels) {
      const int64_t column = rows.first_column + (first * kStride);
      const int64_t begin = std::clamp<int64_t>(-column, 0, kColumns);
      const int64_t end = std::clamp<int64_t>(rows.columns - column, begin, kColumns);
      const uint32_t inside = (1U << end) - (1U << begin);
      if (inside == kAllColumns) {
        run_block<false>(rows, to, first, inside);
      } else {
        run_block<true>(rows, to, first, inside);
      }
    }
  }

  // Rows are innermost, so that the inputs and the filters that they share stay in cache.
  template <bool kIsAtEdge>
  HWY_INLINE static void run_block(const DepthwiseRows& rows, const Destination& to, int64_t first,
                                   uint32_t inside) {
    const int64_t offset = (rows.first_column + (first * kStride)) * rows.column_pitch;
    for (int64_t v = 0; v * kLanes < rows.channels; ++v) {
      const int64_t channel = start_of(v, rows.channels);
      for (const DepthwiseRows::Row& row : rows.rows) {
        Sums sums;
        CONVSERVE_UNROLL for (Vector& sum : sums) sum = load(to.bias + channel);
        const float* filters = row.filters + (v * rows.filters_pitch);
        const float* input = row.input + offset;
        for (int64_t y = row.tap_rows; y > 0; --y, input += rows.tap_row_pitch) {
          for (int64_t k = 0; k < Input::depth(rows); ++k, filters += kTaps * kLanes) {
            add_row<kIsAtEdge>(Input(rows.group_size, channel, k), input, rows.column_pitch,
                               filters, inside, sums);
          }
        }
        finish_row(to, row.first_pixel + (first * rows.pixel_step), rows.pixel_step,
                   rows.pixel_count - first, channel, sums);
      }
    }
  }

  template <bool kIsAtEdge>
  HWY_INLINE static void add_row(const Input& which, const float* from, int64_t pitch,
                                 const float* filters, uint32_t inside, Sums& sums) {
    Vector weights[kTaps];
    CONVSERVE_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
      weights[tap] = load(filters + (tap * kLanes));
    }
    from += which.first;
    CONVSERVE_UNROLL for (int column = 0; column < kColumns; ++column, from += pitch) {
      // Keeps it one chain of additions, which needs no register for each column.
      asm("" : "+r"(from));
      if (kIsAtEdge && (inside & (1U << column)) == 0) continue;
      const Vector input = which.read(from);
      CONVSERVE_UNROLL for (int p = 0; p < kPixels; ++p) {
        const int tap = column - (p * kStride);
        if (tap >= 0 && tap < kTaps) accumulate(sums[p], input, weights[tap]);
      }
    }
  }

  HWY_INLINE static void finish_row(const Destination& to, int64_t pixel, int64_t step,
                                    int64_t count, int64_t channel, Sums& sums) {
    if (HWY_UNLIKELY(count < kPixels || to.residual != nullptr)) {
      CONVSERVE_UNROLL for (int p = 0; p < kPixels; ++p, pixel += step) {
        if (p < count) finish(sums[p], to, pixel, channel);
      }
      return;
    }
    float* data = to.data + (pixel * to.pitch) + channel;
    CONVSERVE_UNROLL for (int p = 0; p < kPixels; ++p, data += step * to.pitch) {
      asm("" : "+r"(data));
      // The processor does not foresee stores to so many pixels at once.
      fetch_for_writing(data + (2 * kLineFloats));
      store(clamp(sums[p], splat(to.low), splat(to.high)), data);
    }
  }
};

template <int kTaps, class Input = OwnChannel>
Microkernels::Depthwise with_stride(int64_t stride) {
  if (stride > 2) return nullptr;
  return stride == 1 ? Depthwise<kTaps, 1, Input>::run : Depthwise<kTaps, 2, Input>::run;
}

Microkernels::Depthwise depthwise(int64_t tap_columns, int64_t stride, int64_t group_size) {
  if (group_size > 1) {
    if (tap_columns != 3 || !std::has_single_bit(uint64_t(group_size))) return nullptr;
    if (group_size >= kLanes) return with_stride<3, SharedChannel>(stride);
    if (group_size == 4) return with_stride<3, ChannelOfFour>(stride);
    return with_stride<3, ShuffledChannels>(stride);
  }
  switch (tap_columns) {
    case 1: return with_stride<1>(stride);
    case 3: return with_stride<3>(stride);
    case 5: return with_stride<5>(stride);
    case 7: return with_stride<7>(stride);
    case 9: return with_stride<9>(stride);
    case 11: return with_stride<11>(stride);
    default: return nullptr;
  }
}
