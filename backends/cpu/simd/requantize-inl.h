// Part of integer_microkernels.cpp: from a register block of sums to bytes.

// Ties go to even. What is far out of range stays so, and a NaN comes out as low as can be.
template <bool kMayBeFarOut = true>
HWY_INLINE Sums round_to_integers(Vector x) {
  constexpr float kFarOut = 1 << 14;
#if CONVSERVE_HAS_AVX
  if (kMayBeFarOut) x = at_most(splat(kFarOut), x);
  Sums rounded;
  asm("vcvtps2dq %1, %0" : "=v"(rounded.raw) : "v"(x.raw));
  return rounded;
#else
  const Vector low = splat(-kFarOut);
  return hn::NearestInt(hn::IfThenElse(hn::Gt(x, low), hn::Min(x, splat(kFarOut)), low));
#endif
}

HWY_INLINE Vector to_floats(Sums numbers) { return hn::ConvertTo(kTag, numbers); }

// It touches no more than `count` bytes, which may be none.
HWY_INLINE Vector load_bytes(const uint8_t* from, int64_t count) {
  const auto bytes = HWY_LIKELY(count >= kLanes)
                         ? hn::LoadU(kQuarterByteTag, from)
                         : hn::LoadN(kQuarterByteTag, from, std::max<int64_t>(count, 0));
  return to_floats(hn::PromoteTo(kSumTag, bytes));
}

template <class Tag>
HWY_INLINE void store_bytes(hn::Vec<Tag> bytes, Tag tag, uint8_t* to, int64_t count) {
  HWY_LIKELY(count >= static_cast<int64_t>(hn::MaxLanes(tag))) ? hn::StoreU(bytes, tag, to)
                                                               : hn::StoreN(bytes, tag, to, count);
}

// Each pixel's sums, and then the floats that take their registers.
template <int kRows, int kVectors>
class Requantizer {
 public:
  HWY_INLINE Requantizer(const Sums (&sums)[kRows][kVectors], const float* multipliers,
                         const float* biases) {
    CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vector multiplier = load(multipliers + (v * kLanes));
      const Vector bias = load(biases + (v * kLanes));
      CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
        steps_[row][v] = hn::MulAdd(to_floats(sums[row][v]), multiplier, bias);
      }
    }
  }

  // Each lane has its own number's channel.
  HWY_INLINE void finish(const Requantization& how, const int64_t* pixels, int64_t channels) {
    if (how.residual != nullptr) add_residual(how, pixels, channels);
    constexpr int32_t kQuarters = kLanes / 4;
    static constexpr auto kOrder = [] {
      std::array<int32_t, kLanes> order{};
      for (int32_t i = 0; i < kLanes; ++i) order[i] = (i % kQuarters * 4) + (i / kQuarters);
      return order;
    }();
    constexpr hn::CappedTag<uint8_t, std::bit_ceil<size_t>(kVectors) * kLanes> kPixelTag;
    Bytes packed[kRows];
    pack(how, packed);
    const Matrix<uint8_t> to{how.output, how.pitch};
    const auto order = hn::SetTableIndices(kSumTag, kOrder.data());
    const auto store_rows = [&](int64_t count) HWY_ATTR {
      CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
        const Sums in_order = hn::TableLookupLanes(hn::BitCast(kSumTag, packed[row]), order);
        store_bytes(hn::ResizeBitCast(kPixelTag, in_order), kPixelTag,
                    to.data + (pixels[row] * to.pitch), count);
      }
    };
    constexpr int64_t kWhole = hn::MaxLanes(kPixelTag);
    HWY_LIKELY(channels >= kWhole) ? store_rows(kWhole) : store_rows(channels);
  }

  // Each 16 bytes of the result have four lanes of each of four vectors.
  HWY_INLINE void pack(const Requantization& how, Bytes (&packed)[kRows]) const {
    HWY_LIKELY(how.only_saturates) ? pack_rows<false>(how, packed) : pack_rows<true>(how, packed);
  }

 private:
  template <bool kHasBounds>
  HWY_INLINE void pack_rows(const Requantization& how, Bytes (&packed)[kRows]) const {
    const Words zero_points = hn::BitCast(kWordTag, hn::Set(kSumTag, how.zero_points));
    const Bytes low = hn::BitCast(kByteTag, hn::Set(kSumTag, how.lowest_bytes));
    const Bytes high = hn::BitCast(kByteTag, hn::Set(kSumTag, how.highest_bytes));
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      const auto pair = [&](int first) HWY_ATTR {
        const auto rounded = [&](int v) HWY_ATTR {
          return round_to_integers<kHasBounds>(steps_[row][std::min(v, kVectors - 1)]);
        };
        return hn::SaturatedAdd(hn::ReorderDemote2To(kWordTag, rounded(first), rounded(first + 1)),
                                zero_points);
      };
      const Bytes saturated = hn::ReorderDemote2To(kByteTag, pair(0), pair(kVectors > 2 ? 2 : 0));
      packed[row] = kHasBounds ? hn::Min(hn::Max(saturated, low), high) : saturated;
    }
  }

  HWY_INLINE void add_residual(const Requantization& how, const int64_t* pixels, int64_t channels) {
    if (how.rounds) {
      CONVSERVE_UNROLL for (auto& row : steps_) {
        CONVSERVE_UNROLL for (Vector& x : row) x =
            hn::Round(clamp(x, splat(how.low), splat(how.high)));
      }
    }
    CONVSERVE_UNROLL for (int row = 0; row < kRows; ++row) {
      const uint8_t* const from = how.residual + (pixels[row] * how.residual_pitch);
      CONVSERVE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vector bytes =
            load_bytes(from + (v * kLanes), v + 1 < kVectors ? kLanes : channels - (v * kLanes));
        const Vector residual =
            hn::MulAdd(bytes, splat(how.residual_factor), splat(how.residual_offset));
        steps_[row][v] = hn::MulAdd(steps_[row][v], splat(how.factor), residual);
      }
    }
  }

  Vector steps_[kRows][kVectors];
};

template <int kVectors = kMostVectors>
HWY_FLATTEN void requantize(Matrix<const int32_t> sums, const Requantization& given,
                            const Patch& patch) {
  if constexpr (kVectors > 1) {
    if (patch.channels <= (kVectors - 1) * kLanes)
      return requantize<kVectors - 1>(sums, given, patch);
  }
  const Requantization how = given;
  const int64_t channels = patch.channels;
  const int64_t* const pixels = patch.pixels;
  const auto finish = [&]<int kRows>(int64_t first) HWY_ATTR {
    Sums block[kRows][kVectors];
    CONVSERVE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
      block[i / kVectors][i % kVectors] = hn::LoadU(
          kSumTag, sums.data + ((first + (i / kVectors)) * sums.pitch) + (i % kVectors * kLanes));
    }
    Requantizer(block, how.multipliers, how.biases).finish(how, pixels + first, channels);
  };
  for (int64_t i = 0, count = patch.pixel_count; i < count;) {
    if (HWY_LIKELY(i + 4 <= count &&
                   (pixels[i] | pixels[i + 1] | pixels[i + 2] | pixels[i + 3]) >= 0)) {
      finish.template operator()<4>(i);
      i += 4;
      continue;
    }
    if (pixels[i] >= 0) finish.template operator()<1>(i);
    ++i;
  }
}
