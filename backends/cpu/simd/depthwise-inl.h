// Part of microkernels.cpp: depthwise convolution. A block of neighbouring pixels loads each input
// once for all of the taps in a row that use it.

template <int kTaps, int kStride>
struct Depthwise {
  // With seven taps, all that sixteen registers hold.
  static constexpr int kPixels = 7;
  static constexpr int kColumns = ((kPixels - 1) * kStride) + kTaps;
  static constexpr uint32_t kAllColumns = (1U << kColumns) - 1;

  static void run(const DepthwiseRow& given, const Destination& destination) {
    const DepthwiseRow row = given;
    const Destination to = destination;
    for (int64_t first = 0; first < row.pixel_count; first += kPixels) {
      const int64_t column = row.first_column + (first * kStride);
      const int64_t begin = std::clamp<int64_t>(-column, 0, kColumns);
      const int64_t end = std::clamp<int64_t>(row.columns - column, begin, kColumns);
      const uint32_t inside = (1U << end) - (1U << begin);
      if (inside == kAllColumns) {
        run_block<false>(row, to, first, inside);
      } else {
        run_block<true>(row, to, first, inside);
      }
    }
  }

  template <bool kIsAtEdge>
  HWY_INLINE static void run_block(const DepthwiseRow& row, const Destination& to, int64_t first,
                                   uint32_t inside) {
    const int64_t offset = (row.first_column + (first * kStride)) * row.column_pitch;
    for (int64_t v = 0; v * kLanes < row.channels; ++v) {
      const int64_t channel = start_of(v, row.channels);
      Vector sums[kPixels];
      CONVSERVE_UNROLL for (Vector& sum : sums) sum = load(to.bias + channel);
      for (int64_t y = 0; y < row.tap_rows; ++y) {
        add_row<kIsAtEdge>(row, offset + (y * row.tap_row_pitch) + channel,
                           row.filters + (v * row.filters_pitch) + (y * kTaps * kLanes), inside,
                           sums);
      }
      CONVSERVE_UNROLL for (int p = 0; p < kPixels; ++p) {
        if (first + p >= row.pixel_count) break;
        finish(sums[p], to, row.first_pixel + ((first + p) * row.pixel_step), channel);
      }
    }
  }

  template <bool kIsAtEdge>
  HWY_INLINE static void add_row(const DepthwiseRow& row, int64_t offset, const float* filters,
                                 uint32_t inside, Vector (&sums)[kPixels]) {
    Vector weights[kTaps];
    CONVSERVE_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
      weights[tap] = load(filters + (tap * kLanes));
    }
    CONVSERVE_UNROLL for (int column = 0; column < kColumns; ++column, offset += row.column_pitch) {
      // Keeps it one chain of additions, which needs no register for each column.
      asm("" : "+r"(offset));
      if (kIsAtEdge && (inside & (1U << column)) == 0) continue;
      const Vector input = load(row.input + offset);
      CONVSERVE_UNROLL for (int p = 0; p < kPixels; ++p) {
        const int tap = column - (p * kStride);
        if (tap >= 0 && tap < kTaps) sums[p] = hn::MulAdd(input, weights[tap], sums[p]);
      }
    }
  }
};

Microkernels::Depthwise depthwise(int64_t tap_columns, int64_t stride) {
  if (stride > 2) return nullptr;
  switch (tap_columns) {
    case 3: return stride == 1 ? Depthwise<3, 1>::run : Depthwise<3, 2>::run;
    case 5: return stride == 1 ? Depthwise<5, 1>::run : Depthwise<5, 2>::run;
    case 7: return stride == 1 ? Depthwise<7, 1>::run : Depthwise<7, 2>::run;
    default: return nullptr;
  }
}
