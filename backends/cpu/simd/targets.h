#pragma once

// Left are AVX-512, AVX2 and SSE2, or NEON. The rest add nothing that we use through Highway, or
// have vectors of no fixed size.
#define HWY_DISABLED_TARGETS                                                                       \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | \
   HWY_NEON_BF16 | HWY_RVV)
#include <hwy/detect_targets.h>
