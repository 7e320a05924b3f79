// Part of integer_microkernels.cpp: from bytes to floats and back. The unit is a pair of vectors,
// which makes one vector of words.

constexpr int64_t kPair = 2 * kLanes;

// Ties go to even. What is far out of range stays so, and a NaN comes out as low as can be.
HWY_INLINE Sums round_to_integers(Vector x) {
  constexpr float kFarOut = 1 << 14;
#if CONVSERVE_HAS_AVX
  Sums rounded;
  asm("vcvtps2dq %1, %0" : "=v"(rounded.raw) : "v"(at_most(splat(kFarOut), x).raw));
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

// Calls `function(first, count)` for each pair of vectors of a patch's channels.
template <class Function>
HWY_INLINE void for_each_pair(int64_t channels, const Function& function) {
  int64_t first = 0;
  for (; first + kPair <= channels; first += kPair) function(first, kPair);
  if (first < channels) function(first, channels - first);
}

// Stores `count` channels from `channel` on. `steps(row, pixel, vector)` gives them in units of
// the scale.
template <class Steps>
HWY_INLINE void store_bytes(const ElementsOut& to, const Patch& patch, int64_t channel,
                            int64_t count, const Steps& steps) {
  const Words zero_points = hn::LoadU(kWordTag, to.zero_points + (channel * to.parameter_step));
  const auto low = hn::Set(kHalfByteTag, to.low);
  const auto high = hn::Set(kHalfByteTag, to.high);
  uint8_t* const data = reinterpret_cast<uint8_t*>(to.data) + channel;
  for (int64_t row = 0; row < patch.pixel_count; ++row) {
    const int64_t pixel = patch.pixels[row];
    if (HWY_UNLIKELY(pixel < 0)) continue;
    const Words words = hn::OrderedDemote2To(kWordTag, round_to_integers(steps(row, pixel, 0)),
                                             round_to_integers(steps(row, pixel, 1)));
    const auto saturated = hn::DemoteTo(kHalfByteTag, hn::SaturatedAdd(words, zero_points));
    const auto bytes = hn::Min(hn::Max(saturated, low), high);
    uint8_t* const place = data + (pixel * to.pitch);
    count == kPair ? hn::StoreU(bytes, kHalfByteTag, place)
                   : hn::StoreN(bytes, kHalfByteTag, place, count);
  }
}

template <bool kHasResidual, bool kRounds>
HWY_INLINE void requantize_with(Matrix<const int32_t> sums, const Requantization how,
                                const ElementsOut to, const Patch patch) {
  for_each_pair(patch.channels, [&](int64_t first, int64_t count) HWY_ATTR {
    const int64_t c = patch.channel + first;
    const Vector multipliers[2] = {load(how.multipliers + c), load(how.multipliers + c + kLanes)};
    const Vector biases[2] = {load(how.biases + c), load(how.biases + c + kLanes)};
    store_bytes(to, patch, c, count, [&](int64_t row, int64_t pixel, int v) HWY_ATTR {
      const Sums sum = hn::LoadU(kSumTag, sums.data + (row * sums.pitch) + first + (v * kLanes));
      const Vector x = hn::MulAdd(to_floats(sum), multipliers[v], biases[v]);
      if constexpr (!kHasResidual) return x;
      const Vector bytes = load_bytes(
          how.residual + (pixel * how.residual_pitch) + c + (v * kLanes), count - (v * kLanes));
      const Vector residual =
          hn::MulAdd(bytes, splat(how.residual_factor), splat(how.residual_offset));
      if constexpr (!kRounds) return hn::Add(x, residual);
      return hn::MulAdd(hn::Round(clamp(x, splat(how.low), splat(how.high))), splat(how.factor),
                        residual);
    });
  });
}

HWY_FLATTEN void requantize(Matrix<const int32_t> sums, const Requantization& how,
                            const ElementsOut& to, const Patch& patch) {
  if (how.residual == nullptr) {
    requantize_with<false, false>(sums, how, to, patch);
  } else if (how.rounds) {
    requantize_with<true, true>(sums, how, to, patch);
  } else {
    requantize_with<true, false>(sums, how, to, patch);
  }
}

HWY_FLATTEN void scale_sums(Matrix<const int32_t> sums, const Requantization& how,
                            const Patch& patch, float* to) {
  const int64_t end = patch.pixel_count * sums.pitch;
  for (int64_t first = 0; first < sums.pitch; first += kLanes) {
    const Vector multipliers = load(how.multipliers + patch.channel + first);
    const Vector biases = load(how.biases + patch.channel + first);
    for (int64_t i = first; i < end; i += sums.pitch) {
      store(hn::MulAdd(to_floats(hn::LoadU(kSumTag, sums.data + i)), multipliers, biases), to + i);
    }
  }
}

template <class Element>
HWY_INLINE void read_row(const Elements& from, const Element* row, int64_t channels, float* to) {
  constexpr bool kAreBytes = sizeof(Element) == 1;
  const auto one = [&](int64_t c) {
    const auto number = static_cast<float>(row[c * from.step]);
    return kAreBytes ? (number - from.zero_point) * from.scale : number;
  };
  if (from.step == 0) {
    const Vector value = splat(one(0));
    for (int64_t c = 0; c < channels; c += kLanes) store(value, to + c);
  } else if (from.step != 1) {
    for (int64_t c = 0; c < channels; ++c) to[c] = one(c);
  } else {
    for_each_vector(channels, [&](int64_t c, int64_t held) HWY_ATTR {
      if constexpr (kAreBytes) {
        const Vector steps = hn::Sub(load_bytes(row + c, held), splat(from.zero_point));
        store(hn::Mul(steps, splat(from.scale)), to + c);
      } else {
        store(load(row + c, held), to + c);
      }
    });
  }
}

HWY_FLATTEN void read_elements(const Elements& given, const Patch& patch, Matrix<float> to) {
  const Elements from = given;
  for (int64_t row = 0; row < patch.pixel_count; ++row, to.data += to.pitch) {
    if (patch.pixels[row] < 0) continue;
    const int64_t first = (patch.pixels[row] * from.pitch) + (patch.channel * from.step);
    if (from.are_bytes) {
      read_row(from, reinterpret_cast<const uint8_t*>(from.data) + first, patch.channels, to.data);
    } else {
      read_row(from, reinterpret_cast<const float*>(from.data) + first, patch.channels, to.data);
    }
  }
}

HWY_FLATTEN void write_elements(Matrix<const float> from, const ElementsOut& target,
                                const Patch& given) {
  const ElementsOut to = target;
  const Patch patch = given;
  if (to.are_bytes) {
    for_each_pair(patch.channels, [&](int64_t first, int64_t count) HWY_ATTR {
      const int64_t c = patch.channel + first;
      const float* const scales = to.scales + (c * to.parameter_step);
      const Vector divisors[2] = {load(scales), load(scales + kLanes)};
      store_bytes(to, patch, c, count, [&](int64_t row, int64_t /*pixel*/, int v) HWY_ATTR {
        return hn::Div(load(from.data + (row * from.pitch) + first + (v * kLanes)), divisors[v]);
      });
    });
    return;
  }
  for (int64_t row = 0; row < patch.pixel_count; ++row, from.data += from.pitch) {
    if (patch.pixels[row] < 0) continue;
    float* const pixel =
        reinterpret_cast<float*>(to.data) + (patch.pixels[row] * to.pitch) + patch.channel;
    for_each_vector(patch.channels, [&](int64_t c, int64_t held)
                                        HWY_ATTR { store(load(from.data + c), pixel + c, held); });
  }
}

HWY_FLATTEN void combine_reals(BinaryKind kind, float* a, const float* b, int64_t count) {
  const auto with = [&](const auto& function) HWY_ATTR {
    for (int64_t i = 0; i < count; i += kLanes) store(function(load(a + i), load(b + i)), a + i);
  };
  switch (kind) {
    case BinaryKind::Add: with([](Vector x, Vector y) HWY_ATTR { return hn::Add(x, y); }); break;
    case BinaryKind::Sub: with([](Vector x, Vector y) HWY_ATTR { return hn::Sub(x, y); }); break;
    case BinaryKind::Mul: with([](Vector x, Vector y) HWY_ATTR { return hn::Mul(x, y); }); break;
    case BinaryKind::Div: with([](Vector x, Vector y) HWY_ATTR { return hn::Div(x, y); }); break;
    default: with([](Vector x, Vector slope) HWY_ATTR { return leaky(x, slope); });
  }
}

// A shuffle finds one of sixteen bytes, and gives zero for an index whose top bit is set.
template <class Tag>
HWY_INLINE void look_up_vector(Tag tag, const uint8_t* table, const uint8_t* from, uint8_t* to) {
  auto rest = hn::LoadU(tag, from);
  auto found = hn::Zero(tag);
  CONVSERVE_UNROLL for (int64_t first = 0; first < 256; first += 16) {
    const auto index = hn::SaturatedAdd(rest, hn::Set(tag, 128 - 16));
    found = hn::Or(found, hn::TableLookupBytesOr0(hn::LoadDup128(tag, table + first), index));
    rest = hn::Sub(rest, hn::Set(tag, 16));
  }
  hn::StoreU(found, tag, to);
}

HWY_FLATTEN void look_up(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count) {
  int64_t i = 0;
  if constexpr (CONVSERVE_HAS_AVX) {
    for (; i + kVectorBytes <= count; i += kVectorBytes)
      look_up_vector(kByteTag, table, from + i, to + i);
    if (i + kPair <= count) {
      look_up_vector(kHalfByteTag, table, from + i, to + i);
      i += kPair;
    }
  }
  for (; i < count; ++i) to[i] = table[from[i]];
}
