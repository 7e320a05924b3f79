// Part of integer_microkernels.cpp: the transforms of Winograd's F(4x4, 3x3), in whole numbers.
//
// The filters' transform is scaled by 24 along each axis to clear its fractions, so the outputs
// come out 576 times too large. They may wrap around: 576 is 9 x 64, and 9 has an inverse modulo
// 2^32, so all but the top six bits of the true sum can be had back.

// The results are at most ten times as large, so two rounds of it fit in a word.
HWY_INLINE void transform_six(const Words (&d)[6], Words (&t)[6]) {
  const Words even = hn::Sub(d[4], hn::ShiftLeft<2>(d[2]));
  const Words odd = hn::Sub(d[3], hn::ShiftLeft<2>(d[1]));
  const Words outer_even = hn::Sub(d[4], d[2]);
  const Words half = hn::Sub(d[3], d[1]);
  const Words outer_odd = hn::Add(half, half);
  t[0] = hn::Add(hn::ShiftLeft<2>(hn::Sub(d[0], d[2])), outer_even);
  t[1] = hn::Add(even, odd);
  t[2] = hn::Sub(even, odd);
  t[3] = hn::Add(outer_even, outer_odd);
  t[4] = hn::Sub(outer_even, outer_odd);
  t[5] = hn::Sub(hn::Sub(d[5], d[3]), hn::Add(outer_odd, outer_odd));
}

template <class Load>
HWY_INLINE void transform_byte_vector(const Load& load_pixel, Matrix<std::byte> to) {
  Words rows[6][6];
  CONVSERVE_UNROLL for (int y = 0; y < 6; ++y) {
    Words pixels[6];
    CONVSERVE_UNROLL for (int x = 0; x < 6; ++x) pixels[x] = load_pixel((y * 6) + x);
    transform_six(pixels, rows[y]);
  }
  CONVSERVE_UNROLL for (int x = 0; x < 6; ++x) {
    const Words column[6] = {rows[0][x], rows[1][x], rows[2][x],
                             rows[3][x], rows[4][x], rows[5][x]};
    Words products[6];
    transform_six(column, products);
    // A constant in all of the pixels shows in this product alone, 36 times as large.
    if (x == 1) products[1] = hn::Sub(products[1], hn::Set(kWordTag, 36 * 128));
    std::byte* place = to.data + (x * to.pitch);
    CONVSERVE_UNROLL for (int y = 0; y < 6; ++y, place += 6 * to.pitch) {
      asm("" : "+r"(place));
      store_words(products[y], place);
    }
  }
}

HWY_FLATTEN void transform_byte_input(const uint8_t* const* pixels, int64_t channels,
                                      Matrix<std::byte> to) {
  constexpr int64_t kCount = 2 * kLanes;
  if (channels < kCount) {
    const auto some = [&](int i) HWY_ATTR {
      return hn::PromoteTo(kWordTag, hn::LoadN(kHalfByteTag, pixels[i], channels));
    };
    transform_byte_vector(some, to);
    return;
  }
  for (int64_t next = 0; next < channels; next += kCount) {
    const int64_t first = std::min(next, channels - kCount);
    const auto all = [&](int i) HWY_ATTR {
      return hn::PromoteTo(kWordTag, hn::LoadU(kHalfByteTag, pixels[i] + first));
    };
    transform_byte_vector(all, {to.data + (2 * first), to.pitch});
  }
}

// At most twelve times as large. The last is a quarter of its share, which transform_four() makes
// up.
HWY_INLINE void transform_three(Words first, Words middle, Words last, Words (&t)[6]) {
  const Words ends = hn::Add(first, last);
  const Words leaning = hn::Add(first, hn::ShiftLeft<2>(last));
  const Words twice = hn::Add(middle, middle);
  t[0] = hn::Mul(first, hn::Set(kWordTag, 6));
  t[1] = hn::Mul(hn::Add(ends, middle), hn::Set(kWordTag, -4));
  t[2] = hn::ShiftLeft<2>(hn::Sub(middle, ends));
  t[3] = hn::Add(leaning, twice);
  t[4] = hn::Sub(leaning, twice);
  t[5] = hn::Mul(last, hn::Set(kWordTag, 6));
}

HWY_FLATTEN void transform_byte_filters(const int8_t* taps, int64_t steps, int64_t vectors,
                                        Matrix<std::byte> to) {
  constexpr hn::Rebind<int8_t, decltype(kWordTag)> kWeightTag;
  const int64_t tap_pitch = vectors * 2 * kLanes;
  for (; steps > 0; --steps, taps += kTileTaps * tap_pitch) {
    for (int64_t v = 0; v < vectors; ++v, to.data += kVectorBytes) {
      const auto tap = [&](int i) HWY_ATTR {
        return hn::PromoteTo(kWordTag,
                             hn::LoadU(kWeightTag, taps + (i * tap_pitch) + (v * 2 * kLanes)));
      };
      Words columns[3][6];
      CONVSERVE_UNROLL for (int x = 0; x < 3; ++x) {
        transform_three(tap(x), tap(3 + x), tap(6 + x), columns[x]);
      }
      std::byte* place = to.data;
      CONVSERVE_UNROLL for (int y = 0; y < 6; ++y) {
        Words products[6];
        transform_three(columns[0][y], columns[1][y], columns[2][y], products);
        CONVSERVE_UNROLL for (int x = 0; x < 6; ++x, place += to.pitch) {
          asm("" : "+r"(place));
          store_words(products[x], place);
        }
      }
    }
  }
}

HWY_INLINE void transform_four(const Sums (&m)[6], Sums (&y)[4]) {
  const Sums inner_sum = hn::Add(m[1], m[2]);
  const Sums inner_difference = hn::Sub(m[1], m[2]);
  const Sums outer_sum = hn::Add(m[3], m[4]);
  const Sums half = hn::Sub(m[3], m[4]);
  const Sums outer_difference = hn::Add(half, half);
  y[0] = hn::Add(hn::Add(m[0], inner_sum), outer_sum);
  y[1] = hn::Add(inner_difference, outer_difference);
  y[2] = hn::Add(inner_sum, hn::ShiftLeft<2>(outer_sum));
  y[3] = hn::Add(inner_difference, hn::ShiftLeft<2>(hn::Add(outer_difference, m[5])));
}

HWY_FLATTEN void transform_sums(Matrix<const int32_t> products, int64_t vectors,
                                const int32_t* start, Matrix<int32_t> to) {
  const Sums inverse_of_nine = hn::Set(kSumTag, 0x38E38E39);
  for (int64_t lane = 0; lane < vectors * kLanes; lane += kLanes) {
    Sums rows[6][4];
    const int32_t* from = products.data + lane;
    CONVSERVE_UNROLL for (int y = 0; y < 6; ++y) {
      Sums row[6];
      CONVSERVE_UNROLL for (int x = 0; x < 6; ++x, from += products.pitch) {
        asm("" : "+r"(from));
        row[x] = hn::LoadU(kSumTag, from);
      }
      transform_four(row, rows[y]);
    }
    CONVSERVE_UNROLL for (int x = 0; x < 4; ++x) {
      const Sums column[6] = {rows[0][x], rows[1][x], rows[2][x],
                              rows[3][x], rows[4][x], rows[5][x]};
      Sums pixels[4];
      transform_four(column, pixels);
      int32_t* place = to.data + (x * to.pitch) + lane;
      CONVSERVE_UNROLL for (int y = 0; y < 4; ++y, place += 4 * to.pitch) {
        const Sums sum = hn::ShiftRight<6>(hn::Mul(pixels[y], inverse_of_nine));
        const Sums before = hn::LoadU(kSumTag, start != nullptr ? start + lane : place);
        hn::StoreU(hn::Add(sum, before), kSumTag, place);
      }
    }
  }
}
