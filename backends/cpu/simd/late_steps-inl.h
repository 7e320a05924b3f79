// Part of microkernels.cpp: activations, and the other steps that run in place.

constexpr float kLog2OfE = 1.44269504F;

template <class... Higher>
HWY_INLINE Vector polynomial(Vector x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

// For x within a half of zero.
HWY_INLINE Vector small_power_of_two(Vector x) {
  return polynomial(x, 1.0F, 0.693146978F, 0.24022242F, 0.0555073377F, 0.00967151753F,
                    0.00132647352F);
}

// For x in [-126, 127], within 2e-7; -127 gives 0, and 128 infinity. It takes half of the
// instructions of Highway's Exp2(), which also serves results that are not normal numbers.
HWY_INLINE Vector power_of_two(Vector x) {
  // Adding this rounds x, and leaves its biased exponent in the low bits.
  const Vector shifter = splat(0x1.8p23F + 127);
  const Vector shifted = hn::Add(x, shifter);
  const Vector fraction = hn::Sub(x, hn::Sub(shifted, shifter));
  const hn::RebindToUnsigned<decltype(kTag)> bits;
  return hn::Mul(hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(bits, shifted))),
                 small_power_of_two(fraction));
}

// For a caller to which all results below 2^-126 are alike. `kIsInRange` says that x is within the
// bounds above, which AVX-512's instructions do without.
template <bool kIsInRange>
HWY_INLINE Vector any_power_of_two(Vector x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const Vector fraction{_mm512_reduce_ps(x.raw, _MM_FROUND_NO_EXC)};
  return {_mm512_scalef_ps(small_power_of_two(fraction).raw, hn::Sub(x, fraction).raw)};
#else
  return power_of_two(kIsInRange ? x : clamp(x, splat(-126), splat(128)));
#endif
}

// factor * sigmoid(x)
HWY_INLINE Vector gated(Vector factor, Vector x) {
  return hn::Div(factor, hn::Add(splat(1), any_power_of_two<false>(hn::Mul(x, splat(-kLog2OfE)))));
}

// max(x, 0) - |x| Φ(-|x|). The polynomial is a minimax fit of log2 Φ that is within 2e-7 of GELU.
HWY_INLINE Vector gelu(Vector x) {
  const Vector size = at_most(splat(6), hn::Abs(x));
  const Vector tail =
      any_power_of_two<true>(polynomial(size, -1.0F, -1.15112186F, -0.45904143F, -0.0530278833F,
                                        0.00782372502F, -0.000689436943F, 2.38762422e-05F));
  return hn::NegMulAdd(size, tail, at_least(hn::Zero(kTag), x));
}

HWY_INLINE Vector gelu_tanh(Vector x) {
  return gated(x, hn::Mul(x, polynomial(hn::Mul(x, x), 1.59576912F, 0.0713548163F)));
}

// tanh(softplus(x)) is n / (n + 2), where n = e^x (e^x + 2).
HWY_INLINE Vector mish(Vector x) {
  const Vector power = power_of_two(clamp(hn::Mul(x, splat(kLog2OfE)), splat(-127), splat(30)));
  const Vector n = hn::Mul(power, hn::Add(power, splat(2)));
  return hn::Mul(x, hn::Div(n, hn::Add(n, splat(2))));
}

HWY_INLINE Vector softplus(Vector x) {
  const Vector rest = hn::Log1p(kTag, hn::Exp(kTag, hn::Neg(hn::Abs(x))));
  return hn::Add(at_least(hn::Zero(kTag), x), rest);
}

HWY_INLINE Vector hard_sigmoid(Vector x, Vector alpha, Vector beta) {
  return clamp(hn::MulAdd(x, alpha, beta), hn::Zero(kTag), splat(1));
}

HWY_INLINE Vector elu(Vector x, Vector alpha) {
  const Vector below = hn::Expm1(kTag, clamp(x, splat(-80), hn::Zero(kTag)));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(kTag)), hn::Mul(alpha, below), x);
}

HWY_INLINE Vector fake_quantize(Vector x, Vector scale, Vector zero_point) {
  const Vector steps = hn::Round(hn::Div(x, scale));
  return hn::Mul(clamp(steps, hn::Neg(zero_point), hn::Sub(splat(UINT8_MAX), zero_point)), scale);
}

// Calls `use` with an activation as a function of one vector.
template <class Use>
HWY_INLINE void with_unary(UnaryKind kind, Vector alpha, Vector beta, const Use& use) {
  using enum UnaryKind;
  switch (kind) {
    case Relu: use([](Vector x) { return at_least(hn::Zero(kTag), x); }); break;
    case Clip: use([=](Vector x) { return clamp(x, alpha, beta); }); break;
    case LeakyRelu: use([=](Vector x) { return leaky(x, alpha); }); break;
    case Elu: use([=](Vector x) { return elu(x, alpha); }); break;
    case Selu: use([=](Vector x) { return hn::Mul(beta, elu(x, alpha)); }); break;
    case FakeQuantize: use([=](Vector x) { return fake_quantize(x, alpha, beta); }); break;
    case Sigmoid: use([](Vector x) { return gated(splat(1), x); }); break;
    case Silu: use([](Vector x) { return gated(x, x); }); break;
    case Gelu: use([](Vector x) { return gelu(x); }); break;
    case GeluTanh: use([](Vector x) { return gelu_tanh(x); }); break;
    case Mish: use([](Vector x) { return mish(x); }); break;
    case Softplus: use([](Vector x) { return softplus(x); }); break;
    case Tanh:
      use([](Vector x) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(kTag, x)); });
      break;
    case HardSigmoid: use([=](Vector x) { return hard_sigmoid(x, alpha, beta); }); break;
    case HardSwish:
      use([](Vector x) { return hn::Mul(x, hard_sigmoid(x, splat(1.0F / 6), splat(0.5F))); });
      break;
    default: std::unreachable();
  }
}

template <class Function>
HWY_INLINE void map_floats(const float* from, float* to, int64_t count, const Function& function) {
  constexpr int kTogether = 4;
  for (; count >= kTogether * kLanes; count -= kTogether * kLanes) {
    Vector values[kTogether];
    CONVSERVE_UNROLL for (Vector& x : values) x = load(std::exchange(from, from + kLanes));
    CONVSERVE_UNROLL for (const Vector x : values)
        store(function(x), std::exchange(to, to + kLanes));
  }
  for_each_vector(
      count, [&](int64_t i, int64_t held) { store(function(load(from + i, held)), to + i, held); });
}

HWY_FLATTEN void activate(const LateStep& step, const float* from, float* to, int64_t count) {
  with_unary(step.unary, splat(step.alpha), splat(step.beta),
             [&](const auto& function) { map_floats(from, to, count, function); });
}

// A thin layer's pixels are too short to pay for a loop each, so neighbours go as one.
HWY_INLINE void activate_patch(const LateStep& step, const Destination to, Patch patch) {
  const int64_t last = patch.pixel_count - 1;
  if (to.pitch == patch.channels && last > 0 && patch.pixels[last] == patch.pixels[0] + last) {
    patch.channels *= std::exchange(patch.pixel_count, 1);
  }
  with_unary(step.unary, splat(step.alpha), splat(step.beta), [&](const auto& function) {
    for (const int64_t pixel : std::span(patch.pixels, patch.pixel_count)) {
      if (pixel < 0) continue;
      float* const data = to.data + (pixel * to.pitch) + patch.channel;
      map_floats(data, data, patch.channels, function);
    }
  });
}

// Replaces each vector with `function(value, pixel, channel, count)`.
template <class Function>
HWY_INLINE void update(const Destination to, const Patch patch, const Function& function) {
  for (int64_t i = 0; i < patch.pixel_count; ++i) {
    const int64_t pixel = patch.pixels[i];
    if (pixel < 0) continue;
    float* const data = to.data + (pixel * to.pitch);
    for_each_vector(patch.channels, [&](int64_t first, int64_t held) {
      const int64_t c = patch.channel + first;
      store(function(load(data + c, held), pixel, c, held), data + c, held);
    });
  }
}

template <class Function>
HWY_INLINE void combine(const LateStep step, const Destination& to, const Patch& patch,
                        const Function& function) {
  update(to, patch, [&](Vector x, int64_t pixel, int64_t channel, int64_t count) {
    return function(x, step.is_scalar
                           ? splat(*step.operand)
                           : load(step.operand + (pixel * step.operand_pitch) + channel, count));
  });
}

HWY_FLATTEN void apply_late_steps(std::span<const LateStep> steps, const Destination& to,
                                  const Patch& patch) {
  for (const LateStep& step : steps) {
    if (step.operand == nullptr) {
      activate_patch(step, to, patch);
    } else if (step.binary == BinaryKind::Add) {
      combine(step, to, patch, [](Vector x, Vector y) { return hn::Add(x, y); });
    } else if (step.binary == BinaryKind::Mul) {
      combine(step, to, patch, [](Vector x, Vector y) { return hn::Mul(x, y); });
    } else {
      combine(step, to, patch, [](Vector x, Vector y) { return leaky(x, y); });
    }
  }
}
