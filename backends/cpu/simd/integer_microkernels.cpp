#include "backends/cpu/simd/integer_microkernels.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "backends/cpu/simd/targets.h"

// Highway includes this file again for each instruction set, and with it the *-inl.h files.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/integer_microkernels.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace convserve::cpu::HWY_NAMESPACE {
namespace {

#include "backends/cpu/simd/vectors-inl.h"
// After vectors-inl.h.
#include "backends/cpu/simd/integer_vectors-inl.h"
// After integer_vectors-inl.h.
#include "backends/cpu/simd/requantize-inl.h"
// After requantize-inl.h.
#include "backends/cpu/simd/inner_product-inl.h"
#include "backends/cpu/simd/integer_depthwise-inl.h"
#include "backends/cpu/simd/integer_product-inl.h"
#include "backends/cpu/simd/integer_staging-inl.h"
#include "backends/cpu/simd/integer_winograd-inl.h"
#include "backends/cpu/simd/look_up-inl.h"
#include "backends/cpu/simd/real_steps-inl.h"

template <class Dot>
IntegerProducts products_with() {
  using Element = std::conditional_t<Dot::kDepth == 2, int16_t, uint8_t>;
  IntegerProducts products{.depth = Dot::kDepth,
                           .largest_weight = Dot::kLargestWeight,
                           .has_short_sums = HasShortSums<Dot>,
                           .depthwise = kDepthwiseFunctions<Dot>,
                           .stage = stage_row<Element>};
  fill<Products<Dot>::template Dense, IntegerProduct, kMostVectors>(products.dense);
  return products;
}

}  // namespace

const std::vector<IntegerMicrokernels>* integer_tables() {
  static const std::vector<IntegerMicrokernels> tables = [] {
    std::vector<IntegerMicrokernels> all = {{.name = hwy::TargetName(HWY_TARGET),
                                             .lanes = kLanes,
                                             .most_vectors = kMostVectors,
                                             .words = products_with<WordDot>(),
                                             .bytes = {.largest_weight = -1},
                                             .copy = stage_row<uint8_t>,
                                             .transform_input = transform_byte_input,
                                             .transform_filters = transform_byte_filters,
                                             .transform_output = transform_sums,
                                             .requantize = requantize<>,
                                             .scale_sums = scale_sums,
                                             .read = read_elements,
                                             .write = write_elements,
                                             .combine = combine_reals,
                                             .look_up = look_up<ShuffledTable>}};
#if CONVSERVE_HAS_AVX
    all.front().bytes = products_with<SmallByteDot>();
    if (HWY_TARGET == HWY_AVX2 ? __builtin_cpu_supports("avxvnni")
                               : __builtin_cpu_supports("avx512vnni")) {
      IntegerMicrokernels vnni = all.front();
      vnni.has_vnni = true;
      vnni.adds_beside_products = __builtin_cpu_is("amd");
      vnni.words = products_with<VnniWordDot>();
      vnni.bytes = products_with<VnniByteDot>();
#if HWY_TARGET != HWY_AVX2
      fill<MultiplyCrosswise, IntegerProduct, kMostVectors>(vnni.crosswise);
      vnni.multiply_neighbours = multiply_neighbours;
      if (__builtin_cpu_supports("avx512vbmi")) vnni.look_up = look_up<PermutedTable>;
#endif
      all.insert(all.begin(), vnni);
    }
#endif
    return all;
  }();
  return &tables;
}

}  // namespace convserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace convserve::cpu {

HWY_EXPORT(integer_tables);

const std::vector<IntegerMicrokernels>& integer_microkernels() {
  return *HWY_DYNAMIC_DISPATCH(integer_tables)();
}

}  // namespace convserve::cpu
#endif
