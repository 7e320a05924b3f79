// Part of microkernels.cpp: transposition, which changes a layout or shuffles channels.

// Calls `function(first)` for parts of [0, count), of which the last may overlap the one before.
template <int64_t kSize, class Function>
HWY_INLINE void for_each_overlapping(int64_t count, const Function& function) {
  for (int64_t first = 0; first < count; first += kSize) function(std::min(first, count - kSize));
}

template <int kRows>
HWY_INLINE void interleave(Matrix<const float> from, float* to, int64_t columns) {
  for_each_overlapping<kLanes>(columns, [&](int64_t x) HWY_ATTR {
    const auto row = [&](int y) HWY_ATTR { return load(from.data + (y * from.pitch) + x); };
    if constexpr (kRows == 2) hn::StoreInterleaved2(row(0), row(1), kTag, to + (2 * x));
    if constexpr (kRows == 3) hn::StoreInterleaved3(row(0), row(1), row(2), kTag, to + (3 * x));
  });
}

template <int kColumns>
HWY_INLINE void deinterleave(const float* from, Matrix<float> to, int64_t rows) {
  for_each_overlapping<kLanes>(rows, [&](int64_t y) HWY_ATTR {
    Vector parts[3];
    if constexpr (kColumns == 2) hn::LoadInterleaved2(kTag, from + (2 * y), parts[0], parts[1]);
    if constexpr (kColumns == 3) {
      hn::LoadInterleaved3(kTag, from + (3 * y), parts[0], parts[1], parts[2]);
    }
    CONVSERVE_UNROLL for (int x = 0; x < kColumns; ++x)
        store(parts[x], to.data + (x * to.pitch) + y);
  });
}

HWY_INLINE void transpose_four(Matrix<const float> from, Matrix<float> to) {
  constexpr hn::FixedTag<float, 4> kFour;
  const auto row = [&](int y) HWY_ATTR { return hn::LoadU(kFour, from.data + (y * from.pitch)); };
  const auto write = [&](int x, auto even, auto odd) HWY_ATTR {
    hn::StoreU(hn::InterleaveLower(kFour, even, odd), kFour, to.data + (x * to.pitch));
    hn::StoreU(hn::InterleaveUpper(kFour, even, odd), kFour, to.data + ((x + 1) * to.pitch));
  };
  const std::array rows = {row(0), row(1), row(2), row(3)};
  write(0, hn::InterleaveLower(kFour, rows[0], rows[2]),
        hn::InterleaveLower(kFour, rows[1], rows[3]));
  write(2, hn::InterleaveUpper(kFour, rows[0], rows[2]),
        hn::InterleaveUpper(kFour, rows[1], rows[3]));
}

HWY_FLATTEN void transpose(Matrix<const float> from, Matrix<float> to, int64_t rows,
                           int64_t columns) {
  if (rows >= 4 && columns >= 4) {
    for_each_overlapping<4>(columns, [&](int64_t x) HWY_ATTR {
      for_each_overlapping<4>(rows, [&](int64_t y) HWY_ATTR {
        transpose_four({from.data + (y * from.pitch) + x, from.pitch},
                       {to.data + (x * to.pitch) + y, to.pitch});
      });
    });
  } else if (columns >= kLanes && to.pitch == rows && (rows == 2 || rows == 3)) {
    rows == 2 ? interleave<2>(from, to.data, columns) : interleave<3>(from, to.data, columns);
  } else if (rows >= kLanes && from.pitch == columns && (columns == 2 || columns == 3)) {
    columns == 2 ? deinterleave<2>(from.data, to, rows) : deinterleave<3>(from.data, to, rows);
  } else {
    for (int64_t y = 0; y < rows; ++y) {
      for (int64_t x = 0; x < columns; ++x) {
        to.data[(x * to.pitch) + y] = from.data[(y * from.pitch) + x];
      }
    }
  }
}
