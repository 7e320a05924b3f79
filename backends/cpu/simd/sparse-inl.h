// Part of microkernels.cpp: products that pass over the zeros that a Relu leaves.
//
// They take one pixel at a time, so each multiplication loads its own weights. That is as quick as
// a register block only while those come from the first-level cache, which bounds the depth.

constexpr int64_t kSparseDepth = kLanes > 8 ? 32 : 64;

// A NaN counts as not zero.
HWY_INLINE uint64_t nonzero_lanes(Vector x) {
  return hn::BitsFromMask(kTag, hn::Eq(x, hn::Zero(kTag))) ^ ((uint64_t{1} << kLanes) - 1);
}

HWY_FLATTEN int64_t find_nonzeros(std::span<const float* const> sources, int64_t first_input,
                                  int64_t depth, uint64_t* nonzeros) {
  int64_t count = 0;
  for (const float* const source : sources) {
    const float* const inputs = source + first_input;
    uint64_t bits = 0;
    if (depth == kSparseDepth) {
      CONVSERVE_UNROLL for (int64_t k = 0; k < kSparseDepth; k += kLanes) {
        bits |= nonzero_lanes(load(inputs + k)) << k;
      }
    } else {
      for_each_vector(depth, [&](int64_t k, int64_t held)
                                 HWY_ATTR { bits |= nonzero_lanes(load(inputs + k, held)) << k; });
    }
    *nonzeros++ = bits;
    count += std::popcount(bits);
  }
  return count;
}

template <int kBlocks>
struct MultiplySparse {
  static constexpr int kVectors = kBlocks * kMostVectors;
  static constexpr int64_t kWidth = kVectors * kLanes;
  static constexpr int64_t kBlockWidth = kMostVectors * kLanes;
  using Sums = Vector[kVectors];

  HWY_FLATTEN static void run(const SparseProduct& product) {
    const Patch patch = product.patch;
    const int64_t lines_each = (product.next_lines + patch.pixel_count - 1) / patch.pixel_count;
    const float* filters[kBlocks];
    CONVSERVE_UNROLL for (int b = 0; b < kBlocks; ++b) filters[b] = product.filters[b];
    float* held = product.sums;
    for (int64_t p = 0; p < patch.pixel_count; ++p, held += kWidth) {
      Sums sums;
      start(product, held, sums);
      fetch_filters(product, p * lines_each, std::min((p + 1) * lines_each, product.next_lines));
      const int64_t next = std::min(p + 1, patch.pixel_count - 1);
      fetch_floats<kSparseDepth>(product.sources[next] + product.first_input);
      if (product.is_last) fetch_pixel(*product.destination, patch.pixels[next], patch.channel);
      add_inputs(product.sources[p] + product.first_input, product.nonzeros[p], filters, sums);
      if (product.is_last) {
        finish_pixel(*product.destination, patch, patch.pixels[p], sums);
      } else {
        CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[v], held + (v * kLanes));
      }
    }
  }

  HWY_INLINE static int64_t offset(int vector, const Patch& patch) {
    return vector == kVectors - 1 ? patch.channels - kLanes : vector * kLanes;
  }

  HWY_INLINE static void start(const SparseProduct& product, const float* held, Sums& sums) {
    if (product.is_first) {
      const float* const bias = product.destination->bias + product.patch.channel;
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] = load(bias + offset(v, product.patch));
      }
    } else {
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = load(held + (v * kLanes));
    }
  }

  HWY_INLINE static void fetch_filters(const SparseProduct& product, int64_t line, int64_t end) {
    for (; line < end; ++line) {
      CONVSERVE_UNROLL for (int b = 0; b < kBlocks; ++b) {
        fetch_for_later(product.next_filters[b] + (line * kCacheLine));
      }
    }
  }

  HWY_INLINE static void fetch_pixel(const Destination& to, int64_t pixel, int64_t channel) {
    fetch_floats<kWidth>(to.data + (pixel * to.pitch) + channel);
    if (to.residual != nullptr) {
      fetch_floats<kWidth>(to.residual + (pixel * to.residual_pitch) + channel);
    }
  }

  HWY_INLINE static void add_inputs(const float* inputs, uint64_t nonzeros,
                                    const float* const (&filters)[kBlocks], Sums& sums) {
    for (; nonzeros != 0; nonzeros &= nonzeros - 1) {
      const int64_t k = std::countr_zero(nonzeros);
      const Vector input = splat(inputs[k]);
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const float* const row = filters[v / kMostVectors] + (k * kBlockWidth);
        sums[v] = hn::MulAdd(input, load(row + (v % kMostVectors * kLanes)), sums[v]);
      }
    }
  }

  HWY_INLINE static void finish_pixel(const Destination& to, const Patch& patch, int64_t pixel,
                                      Sums& sums) {
    if (to.residual != nullptr) {
      const float* const from = to.residual + (pixel * to.residual_pitch) + patch.channel;
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] = hn::Add(sums[v], load(from + offset(v, patch)));
      }
    }
    const Vector low = splat(to.low);
    const Vector high = splat(to.high);
    float* const data = to.data + (pixel * to.pitch) + patch.channel;
    CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
      store(clamp(sums[v], low, high), data + offset(v, patch));
    }
  }
};

constexpr auto sparse_products() {
  return []<int... kBlocks>(std::integer_sequence<int, kBlocks...>) {
    return decltype(Microkernels::sparse_products){nullptr, &MultiplySparse<kBlocks + 1>::run...};
  }(std::make_integer_sequence<int, 12 / kMostVectors>{});
}
