#include "backends/cpu/simd/microkernels.h"

// Left are AVX-512, AVX2 and SSE2, or NEON. The rest add nothing for floats, or have vectors of no
// fixed size.
#define HWY_DISABLED_TARGETS                                                                       \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | \
   HWY_NEON_BF16 | HWY_RVV)
#include <hwy/detect_targets.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

// Highway includes this file again for each instruction set, and with it the *-inl.h files.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/microkernels.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace convserve::cpu::HWY_NAMESPACE {
namespace {

#include "backends/cpu/simd/vectors-inl.h"
// After vectors-inl.h.
#include "backends/cpu/simd/depthwise-inl.h"
#include "backends/cpu/simd/igemm-inl.h"
#include "backends/cpu/simd/late_steps-inl.h"
#include "backends/cpu/simd/softmax-inl.h"
#include "backends/cpu/simd/sparse-inl.h"
#include "backends/cpu/simd/stencil-inl.h"
#include "backends/cpu/simd/transpose-inl.h"
#include "backends/cpu/simd/winograd-inl.h"

// `Function<vectors, rows>` has run(), and kMostRows for that many vectors.
template <template <int, int> class Function, class Arguments, int kVectors>
constexpr void fill(Microkernels::Family<Arguments>& family) {
  constexpr int kRows = Function<kVectors, 1>::kMostRows;
  family.most_rows[kVectors] = kRows;
  [&]<int... kRow>(std::integer_sequence<int, kRow...>) {
    family.functions[kVectors] = {nullptr, &Function<kVectors, kRow + 1>::run...};
  }(std::make_integer_sequence<int, kRows>{});
  if constexpr (kVectors > 1) fill<Function, Arguments, kVectors - 1>(family);
}

}  // namespace

const Microkernels* microkernels() {
  static const Microkernels table = [] {
    Microkernels result{.name = hwy::TargetName(HWY_TARGET),
                        .lanes = kLanes,
                        .most_vectors = kMostVectors,
                        .sparse_products = sparse_products(),
                        .sparse_depth = kSparseDepth,
                        .find_nonzeros = find_nonzeros,
                        .transform_input = transform_input,
                        .transform_filters = transform_filters,
                        .transform_output = transform_output,
                        .depthwise = depthwise,
                        .take_maxima = apply_stencil<true>,
                        .take_weighted_sums = apply_stencil<false>,
                        .transpose = transpose,
                        .has_late_step = has_late_step,
                        .apply_late_steps = apply_late_steps,
                        .activate = activate,
                        .softmax = softmax};
    fill<MultiplyFromTable, IgemmArguments, kMostVectors>(result.igemms);
    fill<MultiplyEvenlySpaced, IgemmArguments, kMostVectors>(result.even_igemms);
    fill<MultiplyAlongDepth, IgemmArguments, Microkernels::kMostVectors>(result.dot_igemms);
    fill<MultiplyTiles, TileProduct, kMostVectors>(result.tile_products);
    return result;
  }();
  return &table;
}

}  // namespace convserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace convserve::cpu {

HWY_EXPORT(microkernels);

const Microkernels& best_microkernels() { return *HWY_DYNAMIC_DISPATCH(microkernels)(); }

}  // namespace convserve::cpu
#endif
