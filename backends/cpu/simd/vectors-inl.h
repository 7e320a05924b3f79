// What all of the microkernels share, for floats and for integers.

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kTag;
using Vector = hn::Vec<decltype(kTag)>;
constexpr int64_t kLanes = hn::MaxLanes(kTag);

constexpr bool kHas32Registers = HWY_ARCH_ARM_A64 || kLanes == 16;
constexpr int kMostVectors = kHas32Registers ? 4 : 2;

// An array of vectors stays in registers only if every loop over it is unrolled.
#define CONVSERVE_UNROLL _Pragma("GCC unroll 24")

HWY_INLINE Vector splat(float value) { return hn::Set(kTag, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kTag, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, kTag, to); }

HWY_INLINE Vector splat_pair(const float* from) {
  double bits;
  std::memcpy(&bits, from, sizeof bits);
  return hn::BitCast(kTag, hn::Set(hn::Repartition<double, decltype(kTag)>(), bits));
}

// sum += a * b. With sixteen registers, GCC moves a block's sums from one to another and spills
// some, unless it is told the instruction.
HWY_INLINE void accumulate(Vector& sum, Vector a, Vector b) {
#if HWY_TARGET == HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// These two touch no more than `count` floats.
HWY_INLINE Vector load(const float* from, int64_t count) {
  return HWY_LIKELY(count >= kLanes) ? load(from) : hn::LoadN(kTag, from, count);
}
HWY_INLINE void store(Vector value, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return store(value, to);
  // AMD's masked stores are slow before AVX-512.
  const hn::Half<decltype(kTag)> half;
  if (kLanes == 8 && count == 4) return hn::StoreU(hn::LowerHalf(half, value), half, to);
  hn::StoreN(value, kTag, to, count);
}

// Calls `function(first, held)` for each vector of `count` floats, of which the last may be short.
template <class Function>
HWY_INLINE void for_each_vector(int64_t count, const Function& function) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) function(first, kLanes);
  if (first < count) function(first, count - first);
}

// A NaN stays one. x86 returns the second operand then; other processors' Max() may drop it.
template <class Floats>
HWY_INLINE Floats at_least(Floats low, Floats x) {
  return HWY_ARCH_X86 ? hn::Max(low, x) : hn::IfThenElse(hn::Lt(x, low), low, x);
}
HWY_INLINE Vector at_most(Vector high, Vector x) {
  return HWY_ARCH_X86 ? hn::Min(high, x) : hn::IfThenElse(hn::Gt(x, high), high, x);
}
HWY_INLINE Vector clamp(Vector x, Vector low, Vector high) {
  return at_most(high, at_least(low, x));
}

HWY_INLINE Vector leaky(Vector x, Vector slope) {
  return hn::IfThenElse(hn::Lt(x, hn::Zero(kTag)), hn::Mul(x, slope), x);
}

// Where a vector starts among `channels`; see Patch.
HWY_INLINE int64_t start_of(int64_t vector, int64_t channels) {
  return std::max<int64_t>(std::min(vector * kLanes, channels - kLanes), 0);
}

// Takes a Destination by value, so that no store can be thought to change it.
HWY_INLINE void finish(Vector sum, const Destination to, int64_t pixel, int64_t channel,
                       int64_t count = kLanes) {
  if (to.residual != nullptr) {
    sum = hn::Add(sum, load(to.residual + (pixel * to.residual_pitch) + channel, count));
  }
  store(clamp(sum, splat(to.low), splat(to.high)), to.data + (pixel * to.pitch) + channel, count);
}

HWY_INLINE void fetch_for_later(uintptr_t address) {
  constexpr int kIntoSecondLevel = 2;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside of any object.
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kIntoSecondLevel);
}

// For a step of up to eight lines.
HWY_INLINE void fetch_lines(Prefetch& prefetch) {
  CONVSERVE_UNROLL for (int64_t line = 0; line < 8; ++line) {
    if ((line == 1 || line == 4) && prefetch.step <= line * kCacheLine) break;
    fetch_for_later(prefetch.next + (line * kCacheLine));
  }
  prefetch.next += prefetch.step;
}

template <int64_t kCount>
HWY_INLINE void fetch_floats(const float* first) {
  CONVSERVE_UNROLL for (int64_t i = 0; i < kCount; i += kLineFloats) __builtin_prefetch(first + i);
}

// So that another core's copy is given up now, and not when the stores come.
HWY_INLINE void fetch_for_writing(void* address) {
#if HWY_ARCH_X86_64
  // Highway's targets do not name it, and processors that lack it pass over it.
  asm volatile("prefetchw %0" : : "m"(*static_cast<char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

template <int64_t kCount>
HWY_INLINE void fetch_floats(float* first) {
  CONVSERVE_UNROLL for (int64_t i = 0; i < kCount; i += kLineFloats) fetch_for_writing(first + i);
}

// `Function<vectors, rows>` has run(), and kMostRows for that many vectors.
template <template <int, int> class Function, class Arguments, int kVectors, int kFewest = 1>
constexpr void fill(Microkernels::Family<Arguments>& family) {
  constexpr int kRows = Function<kVectors, 1>::kMostRows;
  family.most_rows[kVectors] = kRows;
  [&]<int... kRow>(std::integer_sequence<int, kRow...>) {
    family.functions[kVectors] = {nullptr, &Function<kVectors, kRow + 1>::run...};
  }(std::make_integer_sequence<int, kRows>{});
  if constexpr (kVectors > kFewest) fill<Function, Arguments, kVectors - 1, kFewest>(family);
}
