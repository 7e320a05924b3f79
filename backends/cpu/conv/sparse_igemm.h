#pragma once

#include "backends/cpu/conv/igemm.h"

// Indirect GEMM for inputs of which many are zero, as half or more are after a Relu. It adds the
// other products in the same order as the dense one, so the two give the same numbers.

namespace convserve::cpu {

// The time that it takes for so many filter blocks at once, as a share of the dense product's.
double sparse_cost(double density, int64_t filter_blocks, const Microkernels& simd);

// How many filter blocks it is best to take at once, and how many it can.
int64_t best_sparse_blocks(const Microkernels& simd);
int64_t most_sparse_blocks(const Microkernels& simd);

// One thread's note of which inputs of a table's pixels are not zero. The layer has one group.
class Nonzeros {
 public:
  static int64_t bytes(const PackedFilters& filters, int64_t pixels, const Microkernels& simd);

  // `memory` has bytes() for that many pixels.
  Nonzeros(const PackedFilters& filters, int64_t pixels, const Microkernels& simd,
           std::byte* memory);

  // Returns the share that is not zero.
  double find(const PixelTable& table);
  // As multiply_filter_block(), for the table that was last looked at. The blocks are neighbours,
  // and as wide as blocks can be.
  void multiply(const PixelTable& table, std::span<const FilterBlock> blocks,
                const Destination& destination) const;

 private:
  const PackedFilters& filters_;
  const Microkernels& simd_;
  float* sums_;
  uint64_t* masks_;
};

}  // namespace convserve::cpu
