// Part of integer_microkernels.cpp: the types of vectors, and the instructions that multiply them.

#undef CONVSERVE_HAS_AVX
#define CONVSERVE_HAS_AVX (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)

constexpr hn::ScalableTag<int32_t> kSumTag;
constexpr hn::ScalableTag<int16_t> kWordTag;
constexpr hn::ScalableTag<uint8_t> kByteTag;
// As many bytes as a vector has words, and as it has sums.
constexpr hn::Rebind<uint8_t, decltype(kWordTag)> kHalfByteTag;
constexpr hn::Rebind<uint8_t, decltype(kSumTag)> kQuarterByteTag;
using Sums = hn::Vec<decltype(kSumTag)>;
using Bytes = hn::Vec<decltype(kByteTag)>;
using Words = hn::Vec<decltype(kWordTag)>;
constexpr int64_t kVectorBytes = kLanes * kLaneBytes;

HWY_INLINE Sums load_lanes(const std::byte* from) {
  return hn::BitCast(kSumTag, hn::LoadU(kByteTag, reinterpret_cast<const uint8_t*>(from)));
}

HWY_INLINE void store_words(Words words, std::byte* to) {
  hn::StoreU(hn::BitCast(kByteTag, words), kByteTag, reinterpret_cast<uint8_t*>(to));
}

// As a float, which takes the load unit alone.
HWY_INLINE Sums splat_lane(const std::byte* from) {
  float bits;
  std::memcpy(&bits, from, sizeof bits);
  return hn::BitCast(kSumTag, splat(bits));
}

// Each of these adds to `sums` the products of unsigned inputs and signed weights. They name their
// instructions, for the reason that accumulate() does, and because Highway has no AVX-VNNI target.
struct WordDot {
  static constexpr int64_t kDepth = 2;
  static constexpr int32_t kLargestWeight = INT16_MAX;

  HWY_INLINE static void add(Sums& sums, Sums inputs, Sums weights) {
#if CONVSERVE_HAS_AVX
    Sums products;
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                 : "+v"(sums.raw), "=&v"(products.raw)
                 : "v"(inputs.raw), "v"(weights.raw));
#else
    sums = hn::Add(sums, hn::WidenMulPairwiseAdd(kSumTag, hn::BitCast(kWordTag, inputs),
                                                 hn::BitCast(kWordTag, weights)));
#endif
  }
};

template <class Dot>
concept HasShortSums = requires { &Dot::add_short; };

#if CONVSERVE_HAS_AVX
// vpmaddubsw saturates a sum of two products at 16 bits, and 2 x 255 x 64 just fits.
struct SmallByteDot {
  static constexpr int64_t kDepth = 4;
  static constexpr int32_t kLargestWeight = 64;

  HWY_INLINE static void add(Sums& sums, Sums inputs, Sums weights) {
    Sums products;
    asm volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                 : "+v"(sums.raw), "=&v"(products.raw)
                 : "v"(inputs.raw), "v"(weights.raw), "v"(hn::Set(kWordTag, 1).raw));
  }

  // With sixteen registers, there is none for a second vector of weights.
  HWY_INLINE static void add_from_memory(Sums& sums, Sums inputs, const std::byte* weights) {
    Sums products;
    asm volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                 : "+v"(sums.raw), "=&v"(products.raw)
                 : "v"(inputs.raw),
                   "m"(*reinterpret_cast<const std::byte(*)[kVectorBytes]>(weights)),
                   "v"(hn::Set(kWordTag, 1).raw));
  }

  HWY_INLINE static void start_short(Sums& words, Sums inputs, Sums weights) {
    asm volatile("vpmaddubsw %2, %1, %0" : "=v"(words.raw) : "v"(inputs.raw), "v"(weights.raw));
  }

  // The words wrap around.
  HWY_INLINE static void add_short(Sums& words, Sums inputs, Sums weights) {
    Sums products;
    asm volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
                 : "+v"(words.raw), "=&v"(products.raw)
                 : "v"(inputs.raw), "v"(weights.raw));
  }

  HWY_INLINE static void widen_short(Sums& words, Sums offsets, Sums ones, const Sums& earlier) {
    asm volatile("vpaddw %1, %0, %0; vpmaddwd %2, %0, %0; vpaddd %3, %0, %0"
                 : "+&v"(words.raw)
                 : "v"(offsets.raw), "v"(ones.raw), "m"(earlier.raw));
  }
};

#undef CONVSERVE_VNNI
#if HWY_TARGET == HWY_AVX2
#define CONVSERVE_VNNI(instruction) "%{vex%} " instruction " %2, %1, %0"
#else
#define CONVSERVE_VNNI(instruction) instruction " %2, %1, %0"
#endif

struct VnniWordDot {
  static constexpr int64_t kDepth = 2;
  static constexpr int32_t kLargestWeight = INT16_MAX;

  HWY_INLINE static void add(Sums& sums, Sums inputs, Sums weights) {
    asm volatile(CONVSERVE_VNNI("vpdpwssd") : "+v"(sums.raw) : "v"(inputs.raw), "v"(weights.raw));
  }
};

struct VnniByteDot {
  static constexpr int64_t kDepth = 4;
  static constexpr int32_t kLargestWeight = -INT8_MIN;

  HWY_INLINE static void add(Sums& sums, Sums inputs, Sums weights) {
    asm volatile(CONVSERVE_VNNI("vpdpbusd") : "+v"(sums.raw) : "v"(inputs.raw), "v"(weights.raw));
  }
};
#endif
