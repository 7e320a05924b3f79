// Part of integer_microkernels.cpp: products of words by Winograd's inner-product identity,
//
//     a0 w0 + a1 w1 = (a0 + w1)(a1 + w0) - a0 a1 - w0 w1.
//
// The last two terms belong to a tile and to a filter alone, so two additions take the place of a
// multiplication. It is exact, since the sums of words fit and the rest wraps around.

#if CONVSERVE_HAS_AVX && HWY_TARGET != HWY_AVX2
// One vector of a block is multiplied plainly, which keeps both kinds of unit busy.
template <int kVectors, int kRows>
struct MultiplyCrosswise {
  static constexpr int kMostRows = kVectors == 4 ? 5 : (kVectors == 3 ? 6 : 8);
  static constexpr int kCrossed = crossed_vectors(kVectors);
  static constexpr int64_t kWidth = kVectors * kLanes;
  using Block = Sums[kRows][kVectors];

  HWY_FLATTEN static void run(IntegerProduct& given) {
    const IntegerProduct product = given;
    uintptr_t ahead = product.prefetch.next;
    for (int64_t i = 0; i < product.products; ++i) {
      int32_t* to = product.sums + (i * product.sums_step);
      // The next product's filters, since they are used too quickly to come as they are read.
      const std::byte* next = product.filters + ((i + 1) * product.filters_step);
      for (int64_t first = 0; first < product.pixel_count; first += kRows, to += kRows * kWidth) {
        Block sums;
        start(product, i, first, to, sums);
        const std::byte* inputs[kRows];
        CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
          inputs[row] = product.pixels[first + row] + product.offset + (i * product.offset_step);
        }
        const std::byte* filters = product.filters + (i * product.filters_step);
        for (int64_t at = 0; at < product.steps * kLaneBytes; at += 2 * kLaneBytes) {
          fetch_for_later(std::exchange(ahead, ahead + product.prefetch.step));
          CONVSERVE_UNROLL for (int line = 0; line < (kVectors + 1) / 2; ++line, next += kCacheLine)
              __builtin_prefetch(next);
          add_two_steps(inputs, at, filters, sums);
          filters += 2 * kWidth * kLaneBytes;
        }
        CONVSERVE_UNROLL for (int j = 0; j < kRows * kVectors; ++j) {
          hn::StoreU(sums[j / kVectors][j % kVectors], kSumTag, to + (j * kLanes));
        }
      }
    }
    given.prefetch.next = ahead;
  }

  HWY_INLINE static void start(const IntegerProduct& product, int64_t i, int64_t first,
                               const int32_t* held, Block& sums) {
    if (product.start == nullptr) {
      CONVSERVE_UNROLL for (int j = 0; j < kRows * kVectors; ++j) {
        sums[j / kVectors][j % kVectors] = hn::LoadU(kSumTag, held + (j * kLanes));
      }
      return;
    }
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      const Sums own = hn::Set(kSumTag, product.pixel_terms[((first + row) * kTileProducts) + i]);
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Sums filter = hn::LoadU(kSumTag, product.start + (i * kWidth) + (v * kLanes));
        sums[row][v] = v < kCrossed ? hn::Sub(filter, own) : hn::Zero(kSumTag);
      }
    }
  }

  HWY_INLINE static void add_two_steps(const std::byte* const (&inputs)[kRows], int64_t at,
                                       const std::byte* filters, Block& sums) {
    Sums weights[2][kVectors];
    CONVSERVE_UNROLL for (int j = 0; j < 2 * kVectors; ++j) {
      weights[j / kVectors][j % kVectors] = load_lanes(filters + (j * kVectorBytes));
    }
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      const Sums first = splat_lane(inputs[row] + at);
      const Sums second = splat_lane(inputs[row] + at + kLaneBytes);
      CONVSERVE_UNROLL for (int v = 0; v < kCrossed; ++v) {
        Sums left;
        Sums right;
        asm volatile("vpaddw %6, %3, %1; vpaddw %5, %4, %2; vpdpwssd %1, %2, %0"
                     : "+v"(sums[row][v].raw), "=&v"(left.raw), "=&v"(right.raw)
                     : "v"(first.raw), "v"(second.raw), "v"(weights[0][v].raw),
                       "v"(weights[1][v].raw));
      }
      VnniWordDot::add(sums[row][kCrossed], first, weights[0][kCrossed]);
      VnniWordDot::add(sums[row][kCrossed], second, weights[1][kCrossed]);
    }
  }
};

// Sixteen sums across lanes at once take fewer shuffles than one by one.
template <int kCount>
HWY_INLINE Sums sum_each(const Sums* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const Sums lower = sum_each<kCount / 2>(vectors);
    const Sums upper = sum_each<kCount / 2>(vectors + (kCount / 2));
    return hn::Add(hn::ConcatEven(kSumTag, upper, lower), hn::ConcatOdd(kSumTag, upper, lower));
  }
}

HWY_FLATTEN void multiply_neighbours(Matrix<const std::byte> inputs, int64_t steps,
                                     int32_t* terms) {
  constexpr hn::ScalableTag<uint64_t> kTwoStepsTag;
  constexpr int64_t kTogether = 12;
  for (int64_t first = 0; first < kTileProducts; first += kTogether) {
    Sums sums[kLanes];
    CONVSERVE_UNROLL for (Sums& sum : sums) sum = hn::Zero(kSumTag);
    for (int64_t step = 0; step < steps; step += kLanes) {
      const std::byte* from = inputs.data + (first * inputs.pitch) + (step * kLaneBytes);
      CONVSERVE_UNROLL for (int i = 0; i < kTogether; ++i, from += inputs.pitch) {
        const Sums words = load_lanes(from);
        const auto seconds = hn::ShiftRight<32>(hn::BitCast(kTwoStepsTag, words));
        VnniWordDot::add(sums[i], words, hn::BitCast(kSumTag, seconds));
      }
    }
    hn::StoreN(sum_each<kLanes>(sums), kSumTag, terms + first, kTogether);
  }
}
#endif
