#pragma once

#include "backends/cpu/conv/fused_epilogue.h"
#include "backends/cpu/conv/packed_filters.h"

// Indirect GEMM: a product of filters with pixels that are found through a table of addresses.

namespace convserve::cpu {

struct PixelTable {
  // Numbered through the whole output.
  const int64_t* pixels;
  int64_t count;
  // For each tap, where each of those pixels reads. Taps are `sources_pitch` entries apart.
  const float* const* sources;
  int64_t sources_pitch;
  // Each tap's place among the filters'.
  std::span<const int64_t> taps;
  // The zeros that a pixel reads outside the image.
  const float* padding;
};

// Computes and finishes one filter block's channels of the table's pixels. Meanwhile it fetches
// what `lookahead` holds or, if that is null, the filters that come next.
void multiply_filter_block(const PixelTable& table, const PackedFilters& filters,
                           const FilterBlock& filter_block, const BoundEpilogue& epilogue,
                           const Microkernels& simd, Lookahead* lookahead);

}  // namespace convserve::cpu
