// Part of microkernels.cpp: Winograd's F(4x4, 3x3).
//
// It interpolates at 0, ±a, ±b and infinity. With a = 1/√2 and b = √2, rounding errors are smaller
// than with the usual 1 and 2, and the transforms are no longer.

constexpr float kPointA = 0.707106781F;
constexpr float kPointB = 1.41421356F;
// 1 / (2a²(a² - b²)) and 1 / (2b²(b² - a²)). They belong to the filters' transform, but cost
// nothing in the outputs'.
constexpr float kScaleA = -2.0F / 3;
constexpr float kScaleB = 1.0F / 6;

HWY_INLINE Vector add_scaled(Vector x, float factor, Vector y) {
  return hn::MulAdd(splat(factor), y, x);
}
HWY_INLINE Vector subtract_scaled(Vector x, float factor, Vector y) {
  return hn::NegMulAdd(splat(factor), y, x);
}

// Each of these three transforms one row or column: it calls `in(i)`, and then `out(i, value)`.

template <class In, class Out>
HWY_INLINE void transform_input_line(const In& in, const Out& out) {
  const Vector d1 = in(1);
  const Vector d2 = in(2);
  const Vector d3 = in(3);
  const Vector d4 = in(4);
  out(0, subtract_scaled(hn::Add(in(0), d4), 2.5F, d2));
  const Vector even_a = subtract_scaled(d4, 2, d2);
  const Vector odd_a = subtract_scaled(d3, 2, d1);
  out(1, add_scaled(even_a, kPointA, odd_a));
  out(2, subtract_scaled(even_a, kPointA, odd_a));
  const Vector even_b = subtract_scaled(d4, 0.5F, d2);
  const Vector odd_b = subtract_scaled(d3, 0.5F, d1);
  out(3, add_scaled(even_b, kPointB, odd_b));
  out(4, subtract_scaled(even_b, kPointB, odd_b));
  out(5, subtract_scaled(hn::Add(d1, in(5)), 2.5F, d3));
}

template <class In, class Out>
HWY_INLINE void transform_filter_line(const In& in, const Out& out) {
  const Vector g0 = in(0);
  const Vector g1 = in(1);
  const Vector g2 = in(2);
  const Vector even_a = add_scaled(g0, 0.5F, g2);
  const Vector even_b = add_scaled(g0, 2, g2);
  out(0, g0);
  out(1, add_scaled(even_a, kPointA, g1));
  out(2, subtract_scaled(even_a, kPointA, g1));
  out(3, add_scaled(even_b, kPointB, g1));
  out(4, subtract_scaled(even_b, kPointB, g1));
  out(5, g2);
}

template <class In, class Out>
HWY_INLINE void transform_output_line(const In& in, const Out& out) {
  const Vector even_a = hn::Add(in(1), in(2));
  const Vector odd_a = hn::Sub(in(1), in(2));
  const Vector even_b = hn::Add(in(3), in(4));
  const Vector odd_b = hn::Sub(in(3), in(4));
  out(0, add_scaled(add_scaled(in(0), kScaleA, even_a), kScaleB, even_b));
  out(1, add_scaled(hn::Mul(splat(kScaleA * kPointA), odd_a), kScaleB * kPointB, odd_b));
  out(2, hn::Mul(splat(kScaleB * 2), hn::Sub(even_b, even_a)));
  out(3, add_scaled(add_scaled(in(5), kScaleA * kPointA / 2, odd_a), kScaleB * kPointB * 2, odd_b));
}

// Applies a line's transform down the columns of a square, then along its rows.
template <int kFrom, int kTo, class Line, class In, class Out>
HWY_INLINE void transform_square(const Line& line, const In& in, const Out& out) {
  Vector half[kTo][kFrom];
  CONVSERVE_UNROLL for (int x = 0; x < kFrom; ++x) {
    line([&](int y) { return in((y * kFrom) + x); }, [&](int y, Vector v) { half[y][x] = v; });
  }
  CONVSERVE_UNROLL for (int y = 0; y < kTo; ++y) {
    line([&](int x) { return half[y][x]; }, [&](int x, Vector v) { out((y * kTo) + x, v); });
  }
}

// Stores vectors `pitch` apart. A chain of additions needs no register for each address.
class SpacedStores {
 public:
  HWY_INLINE SpacedStores(float* first, int64_t pitch) : next_(first), pitch_(pitch) {}

  HWY_INLINE void operator()(int /*in_order*/, Vector value) const {
    store(value, next_);
    next_ += pitch_;
    asm("" : "+r"(next_));
  }

 private:
  mutable float* next_;
  int64_t pitch_;
};

// The same for loads of a square, a column at a time.
class SpacedLoads {
 public:
  HWY_INLINE SpacedLoads(const float* first, int64_t pitch) : first_(first), pitch_(pitch) {}

  HWY_INLINE Vector operator()(int i) const {
    const float* column = first_ + (i % kTileReach * pitch_);
    asm("" : "+r"(column));
    return load(column + (i / kTileReach * kTileReach * pitch_));
  }

 private:
  const float* first_;
  int64_t pitch_;
};

// Whether a tile is even: whether the energy of its transform, which the rounding errors follow,
// is within a bound of the energy of each central pixel, and so of what each output reads.
class EvennessTest {
 public:
  // Noise gives a ratio of about 600, and an error of 1e-6. At this one, it is about 1e-5.
  static constexpr float kMostRatio = 65536;

  // Twelve of the 36 values are measured, which costs a third as much as all. Each input counts in
  // at least two of them, and no set of equal inputs cancels in all. The exceptions are the
  // corners, which reach no output but the one that reads them.
  static constexpr bool measures(int64_t y, int64_t x) {
    const auto is_edge = [](int64_t i) { return i == 0 || i == kTileReach - 1; };
    if (is_edge(y) || is_edge(x)) return (is_edge(y) ? x : y) == 1 || (is_edge(y) ? x : y) == 2;
    return x == std::array{1, 4, 3, 2}[y - 1];
  }

  // Sums start above zero, so that a tile of zeros is even, and so that none is ever a denormal
  // number, which is slow.
  HWY_INLINE static Vector start() { return splat(std::numeric_limits<float>::min()); }

  HWY_INLINE void add(const TileInputs& tile, int64_t channel, int64_t count, Vector squares) {
    const Vector weight = load(tile.weights + channel, count);
    transformed_ = hn::MulAdd(weight, squares, transformed_);
    CONVSERVE_UNROLL for (int i = 0; i < 4; ++i) {
      const Vector pixel = load(tile.central[i] + channel, count);
      central_[i] = hn::MulAdd(hn::Mul(weight, pixel), pixel, central_[i]);
    }
  }

  // A NaN or an infinity makes every margin NaN or negative.
  HWY_INLINE bool passes(float most_central) const {
    const auto suffices = [&](Vector central) {
      const Vector counted = hn::Min(central, splat(most_central));
      return hn::ReduceSum(kTag, hn::MulSub(counted, splat(kMostRatio), transformed_)) > 0;
    };
    // The least of each lane usually does, and takes one sum across the lanes in place of four.
    return suffices(
               hn::Min(hn::Min(central_[0], central_[1]), hn::Min(central_[2], central_[3]))) ||
           (suffices(central_[0]) && suffices(central_[1]) && suffices(central_[2]) &&
            suffices(central_[3]));
  }

 private:
  Vector transformed_ = start();
  Vector central_[4] = {start(), start(), start(), start()};
};

// For one vector of channels. Returns the sum of the squares that EvennessTest measures.
template <class In>
HWY_INLINE Vector transform_input_vector(const In& in, float* inputs, int64_t pitch) {
  const SpacedStores store_next(inputs, pitch);
  Vector squares = EvennessTest::start();
  transform_square<kTileReach, kTileReach>(
      [](const auto& line, const auto& out) { transform_input_line(line, out); }, in,
      [&](int i, Vector value) {
        store_next(i, value);
        if (EvennessTest::measures(i / kTileReach, i % kTileReach)) {
          squares = hn::MulAdd(value, value, squares);
        }
      });
  return squares;
}

HWY_FLATTEN bool transform_input(const TileInputs& given, float* inputs) {
  const TileInputs tile = given;
  const int64_t end = tile.first_channel + tile.channels;
  EvennessTest evenness;
  int64_t channel = tile.first_channel;
  for (; channel + kLanes <= end; channel += kLanes, inputs += tile.vector_pitch) {
    const auto in = [&](int i) { return load(tile.pixels[i] + channel); };
    evenness.add(tile, channel, kLanes, transform_input_vector(in, inputs, tile.product_pitch));
  }
  if (channel < end) {
    HWY_ALIGN float rest[kTileProducts][kLanes];
    for (int i = 0; i < kTileProducts; ++i) {
      store(load(tile.pixels[i] + channel, end - channel), rest[i]);
    }
    const auto in = [&](int i) { return load(rest[i]); };
    evenness.add(tile, channel, end - channel,
                 transform_input_vector(in, inputs, tile.product_pitch));
  }
  return evenness.passes(tile.most_central);
}

HWY_FLATTEN void transform_filters(const float* taps, int64_t taps_pitch, int64_t count,
                                   float* filters, int64_t pitch) {
  const auto line = [](const auto& in, const auto& out) { transform_filter_line(in, out); };
  for (int64_t i = 0; i < count; i += kLanes) {
    transform_square<3, kTileReach>(
        line, [&](int tap) { return load(taps + (tap * taps_pitch) + i); },
        SpacedStores(filters + i, pitch));
  }
}

template <bool kIsPartial>
HWY_INLINE void transform_output_vectors(const float* sums, int64_t pitch, const Destination to,
                                         const Patch patch) {
  const auto line = [](const auto& in, const auto& out) { transform_output_line(in, out); };
  const int64_t vectors = (patch.channels + kLanes - 1) / kLanes;
  const int64_t count = kIsPartial ? patch.channels : kLanes;
  for (int64_t v = 0; v < vectors; ++v) {
    const int64_t channel = patch.channel + start_of(v, patch.channels);
    const Vector bias = load(to.bias + channel, count);
    SpacedLoads load_next(sums + (v * kLanes), pitch);
    transform_square<kTileReach, kTileSide>(line, load_next, [&](int i, Vector sum) {
      if (patch.pixels[i] >= 0) finish(hn::Add(sum, bias), to, patch.pixels[i], channel, count);
    });
  }
}

HWY_FLATTEN void transform_output(const float* sums, int64_t pitch, const Destination& to,
                                  const Patch& patch) {
  patch.channels < kLanes ? transform_output_vectors<true>(sums, pitch, to, patch)
                          : transform_output_vectors<false>(sums, pitch, to, patch);
}

template <int kVectors, int kRows>
struct MultiplyTiles {
  static constexpr int kMostRows = std::min((kHas32Registers ? 24 : 12) / kVectors, 12);
  static constexpr int kUnrolled = std::min<int>(kLanes, kVectors > 2 ? 4 : 8);
  static constexpr int64_t kWidth = kVectors * kLanes;
  using Sums = Vector[kRows][kVectors];

  HWY_FLATTEN static void run(TileProduct& product) {
    Prefetch prefetch{product.prefetch.next, product.prefetch.step * kUnrolled};
    for (int64_t i = 0; i < product.products; ++i) {
      const float* inputs = product.inputs + (i * product.inputs_pitch);
      const float* const filters = product.filters + (i * product.filters_pitch);
      float* to = product.sums + (i * product.sums_pitch);
      for (int64_t left = product.tiles; left > 0; left -= kRows) {
        multiply(product, inputs, filters, prefetch, to);
        inputs += kRows * kLanes;
        to += kRows * kWidth;
      }
    }
    product.prefetch.next = prefetch.next;
  }

  HWY_INLINE static void multiply(const TileProduct& product, const float* inputs,
                                  const float* filters, Prefetch& prefetch, float* to) {
    Sums sums;
    CONVSERVE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i / kVectors][i % kVectors] = hn::Zero(kTag);
    }
    int64_t left = product.depth;
    for (; left >= kLanes; left -= kLanes, inputs += product.vector_pitch) {
      // The next product's, since each stream is too short for the processor to foresee.
      fetch_floats<kRows * kLanes>(inputs + product.inputs_pitch);
      for (int first = 0; first < kLanes; first += kUnrolled) {
        fetch_lines(prefetch);
        CONVSERVE_UNROLL for (int k = 0; k < kUnrolled; ++k, filters += kWidth) {
          if (kWidth <= kLineFloats) fetch_floats<kWidth>(filters + product.filters_pitch);
          add_channel(inputs + first + k, filters, sums);
        }
      }
    }
    for (; left > 0; --left, filters += kWidth) add_channel(inputs++, filters, sums);
    if (product.continues) {
      CONVSERVE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
        Vector& sum = sums[i / kVectors][i % kVectors];
        sum = hn::Add(sum, load(to + (i * kLanes)));
      }
    }
    CONVSERVE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
      store(sums[i / kVectors][i % kVectors], to + (i * kLanes));
    }
  }

  HWY_INLINE static void add_channel(const float* inputs, const float* filters, Sums& sums) {
    Vector weights[kVectors];
    CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = load(filters + (v * kLanes));
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector input = splat(inputs[row * kLanes]);
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v)
          accumulate(sums[row][v], input, weights[v]);
    }
  }
};
