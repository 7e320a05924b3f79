// Part of integer_microkernels.cpp: from bytes to floats and back. The unit is a pair of vectors,
// which makes one vector of words.

constexpr int64_t kPair = 2 * kLanes;

// Stores `count` channels from `channel` on, which are at most a pair of vectors.
HWY_INLINE void write_bytes(Matrix<const float> from, const ElementsOut& to, const Patch& patch,
                            int64_t channel, int64_t count) {
  const float* const scales = to.scales + (channel * to.parameter_step);
  const Vector divisors[2] = {load(scales), load(scales + kLanes)};
  const Words zero_points = hn::LoadU(kWordTag, to.zero_points + (channel * to.parameter_step));
  const auto low = hn::Set(kHalfByteTag, to.low);
  const auto high = hn::Set(kHalfByteTag, to.high);
  uint8_t* const data = reinterpret_cast<uint8_t*>(to.data) + channel;
  for (int64_t row = 0; row < patch.pixel_count; ++row, from.data += from.pitch) {
    const int64_t pixel = patch.pixels[row];
    if (HWY_UNLIKELY(pixel < 0)) continue;
    const Words words =
        hn::OrderedDemote2To(kWordTag, round_to_integers(hn::Div(load(from.data), divisors[0])),
                             round_to_integers(hn::Div(load(from.data + kLanes), divisors[1])));
    const auto saturated = hn::DemoteTo(kHalfByteTag, hn::SaturatedAdd(words, zero_points));
    store_bytes(hn::Min(hn::Max(saturated, low), high), kHalfByteTag, data + (pixel * to.pitch),
                count);
  }
}

HWY_FLATTEN void scale_sums(Matrix<const int32_t> sums, const Requantization& how,
                            const Patch& patch, float* to) {
  const int64_t end = patch.pixel_count * sums.pitch;
  for (int64_t first = 0; first < sums.pitch; first += kLanes) {
    const Vector multipliers = load(how.multipliers + first);
    const Vector biases = load(how.biases + first);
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
    for (int64_t first = 0; first < patch.channels; first += kPair) {
      write_bytes({from.data + first, from.pitch}, to, patch, patch.channel + first,
                  std::min(kPair, patch.channels - first));
    }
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
