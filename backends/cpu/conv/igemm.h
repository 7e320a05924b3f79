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
  // Where it is known: pixels come in runs of this length, of which the first has begun by
  // `run_offset`. In a run, they are neighbours and each reads `source_step` further than the last.
  int64_t run_length = 0;
  int64_t run_offset = 0;
  int64_t source_step = 0;
};

// Computes one filter block's channels of the table's pixels, short of the late steps. Meanwhile it
// fetches what `lookahead` holds or, if that is null, the filters that come next.
void multiply_filter_block(const PixelTable& table, const PackedFilters& filters,
                           const FilterBlock& filter_block, const BoundEpilogue& epilogue,
                           const Microkernels& simd, Lookahead* lookahead);

}  // namespace convserve::cpu
