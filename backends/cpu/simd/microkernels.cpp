#include "backends/cpu/simd/microkernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "backends/cpu/simd/targets.h"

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
                        .take_maxima = apply_stencil<float, Maximum>,
                        .take_weighted_sums = apply_stencil<float, WeightedSum>,
                        .take_maxima_of_bytes = apply_stencil<uint8_t, Maximum>,
                        .take_weighted_sums_of_bytes = apply_stencil<uint8_t, WeightedSum>,
                        .transpose = transpose,
                        .apply_late_steps = apply_late_steps,
                        .activate = activate,
                        .softmax = softmax};
    fill<MultiplyFromTable, IgemmArguments, kMostVectors>(result.igemms);
    fill<MultiplyEvenlySpaced, IgemmArguments, kMostVectors>(result.even_igemms);
    fill<MultiplyPairsFromTable, IgemmArguments, kMostVectors>(result.pair_igemms);
    fill<MultiplyEvenlySpacedPairs, IgemmArguments, kMostVectors>(result.even_pair_igemms);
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
