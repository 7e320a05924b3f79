// Part of microkernels.cpp: Softmax and LogSoftmax. As in PyTorch, a row that holds a NaN, or whose
// largest value is infinite, becomes NaN throughout.

HWY_INLINE void softmax_row(const float* from, float* to, int64_t length, bool logarithm) {
  const Vector lowest = splat(-std::numeric_limits<float>::infinity());
  const auto read = [&](int64_t i, int64_t held) {
    return held == kLanes ? load(from + i) : hn::LoadNOr(lowest, kTag, from + i, held);
  };
  Vector largest = lowest;
  for_each_vector(length,
                  [&](int64_t i, int64_t held) { largest = hn::Max(largest, read(i, held)); });
  largest = hn::MaxOfLanes(kTag, largest);

  // With compensation, since a row may have millions of terms.
  Vector total = hn::Zero(kTag);
  Vector lost = hn::Zero(kTag);
  for_each_vector(length, [&](int64_t i, int64_t held) {
    const Vector shifted = hn::Sub(read(i, held), largest);
    const Vector power = power_of_two(at_least(splat(-127), hn::Mul(shifted, splat(kLog2OfE))));
    const Vector term = hn::Sub(power, lost);
    const Vector before = std::exchange(total, hn::Add(total, term));
    lost = hn::Sub(hn::Sub(total, before), term);
    store(logarithm ? shifted : power, to + i, held);
  });

  const float sum = hn::ReduceSum(kTag, total);
  const Vector factor = splat(logarithm ? 1 : 1 / sum);
  const Vector offset = splat(logarithm ? -std::log(sum) : 0);
  for_each_vector(length, [&](int64_t i, int64_t held) {
    store(hn::MulAdd(load(to + i, held), factor, offset), to + i, held);
  });
}

HWY_FLATTEN void softmax(const float* from, float* to, int64_t rows, int64_t length,
                         bool logarithm) {
  for (int64_t row = 0; row < rows; ++row) {
    softmax_row(from + (row * length), to + (row * length), length, logarithm);
  }
}
