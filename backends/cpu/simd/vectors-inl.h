// Part of microkernels.cpp: what all of the microkernels share.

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

// These two touch no more than `count` floats.
HWY_INLINE Vector load(const float* from, int64_t count) {
  return HWY_LIKELY(count >= kLanes) ? load(from) : hn::LoadN(kTag, from, count);
}
HWY_INLINE void store(Vector value, float* to, int64_t count) {
  HWY_LIKELY(count >= kLanes) ? store(value, to) : hn::StoreN(value, kTag, to, count);
}

// Calls `function(first, held)` for each vector of `count` floats, of which the last may be short.
template <class Function>
HWY_INLINE void for_each_vector(int64_t count, const Function& function) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) function(first, kLanes);
  if (first < count) function(first, count - first);
}

// A NaN stays one. x86 returns the second operand then; other processors' Max() may drop it.
HWY_INLINE Vector at_least(Vector low, Vector x) {
  return HWY_ARCH_X86 ? hn::Max(low, x) : hn::IfThenElse(hn::Lt(x, low), low, x);
}
HWY_INLINE Vector at_most(Vector high, Vector x) {
  return HWY_ARCH_X86 ? hn::Min(high, x) : hn::IfThenElse(hn::Gt(x, high), high, x);
}
HWY_INLINE Vector clamp(Vector x, Vector low, Vector high) {
  return at_most(high, at_least(low, x));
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

HWY_INLINE void fetch_more(Prefetch& prefetch) {
  constexpr int kIntoSecondLevel = 2;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside of any object.
  __builtin_prefetch(reinterpret_cast<const void*>(prefetch.next), 0, kIntoSecondLevel);
  prefetch.next += prefetch.step;
}
