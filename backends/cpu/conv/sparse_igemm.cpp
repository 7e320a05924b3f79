#include "backends/cpu/conv/sparse_igemm.h"

#include <algorithm>

#include "backends/cpu/vectorized.h"

namespace convserve::cpu {
namespace {

// The inputs of one tap that one call takes.
struct Chunk {
  // Its entries in the table.
  const float* const* sources;
  int64_t first_input;
  int64_t depth;
  // Among a filter block's rows.
  int64_t first_row;
};

// In the order in which the filters lie.
template <class Function>
void for_each_chunk(const PixelTable& table, const PackedFilters& filters, int64_t most,
                    const Function& function) {
  for (int64_t slice = 0; slice < filters.depth; slice += filters.slice_depth) {
    const int64_t depth = std::min(filters.slice_depth, filters.depth - slice);
    const float* const* sources = table.sources;
    for (const int64_t tap : table.taps) {
      for (int64_t k = 0; k < depth; k += most) {
        function(Chunk{sources, slice + k, std::min(most, depth - k),
                       (slice * filters.taps) + (tap * depth) + k});
      }
      sources += table.sources_pitch;
    }
  }
}

int64_t block_width(const Microkernels& simd) { return simd.most_vectors * simd.lanes; }

int64_t sums_bytes(int64_t pixels, const Microkernels& simd) {
  return pixels * most_sparse_blocks(simd) * block_width(simd) * kFloatBytes;
}

}  // namespace

// Fitted on Zen 3. An input that is not zero takes a load for each vector and one more, and no less
// time than one multiply-add's latency, in which eight could start.
double sparse_cost(double density, int64_t filter_blocks, const Microkernels& simd) {
  const auto vectors = static_cast<double>(filter_blocks * simd.most_vectors);
  // Wide vectors have half the depth to share a call's cost, and load less quickly than they add.
  const double margin = simd.lanes > 8 ? 1.3 : 1;
  return margin * (0.14 + (1.15 * density * std::max(vectors, 8.0) / vectors));
}

int64_t best_sparse_blocks(const Microkernels& simd) { return 8 / simd.most_vectors; }

int64_t most_sparse_blocks(const Microkernels& simd) { return 12 / simd.most_vectors; }

int64_t Nonzeros::bytes(const PackedFilters& filters, int64_t pixels, const Microkernels& simd) {
  const int64_t chunks = ceil_divide(filters.depth, filters.slice_depth) * filters.taps *
                         ceil_divide(filters.slice_depth, simd.sparse_depth);
  return sums_bytes(pixels, simd) + (ceil_divide(chunks * pixels * 8, kCacheLine) * kCacheLine);
}

Nonzeros::Nonzeros(const PackedFilters& filters, int64_t pixels, const Microkernels& simd,
                   std::byte* memory)
    : filters_(filters),
      simd_(simd),
      sums_(floats(memory)),
      masks_(reinterpret_cast<uint64_t*>(memory + sums_bytes(pixels, simd))) {}

double Nonzeros::find(const PixelTable& table) {
  uint64_t* masks = masks_;
  int64_t found = 0;
  for_each_chunk(table, filters_, simd_.sparse_depth, [&](const Chunk& chunk) {
    found += simd_.find_nonzeros(std::span(chunk.sources, table.count), chunk.first_input,
                                 chunk.depth, masks);
    masks += table.count;
  });
  return static_cast<double>(found) /
         static_cast<double>(table.count * std::ssize(table.taps) * filters_.depth);
}

void Nonzeros::multiply(const PixelTable& table, std::span<const FilterBlock> blocks,
                        const Destination& destination) const {
  const int64_t width = block_width(simd_);
  const int64_t rows = filters_.taps * filters_.depth;
  const int64_t first = blocks.front().first_output;
  SparseProduct product{
      .nonzeros = masks_,
      // For one pixel there is no arithmetic to hide the fetching behind.
      .next_lines = table.count > 1 ? simd_.sparse_depth * width / kLineFloats : 0,
      .sums = sums_,
      .is_first = true,
      .destination = &destination,
      .patch = {table.pixels, table.count, first,
                blocks.back().first_output + blocks.back().outputs - first}};
  const float* const* const last_tap =
      table.sources + ((std::ssize(table.taps) - 1) * table.sources_pitch);
  for_each_chunk(table, filters_, simd_.sparse_depth, [&](const Chunk& chunk) {
    product.sources = chunk.sources;
    product.first_input = chunk.first_input;
    product.is_last =
        chunk.sources == last_tap && chunk.first_input + chunk.depth == filters_.depth;
    // After the last rows come the first of the blocks that follow, if there are any.
    const int64_t next =
        product.is_last ? rows * std::ssize(blocks) : chunk.first_row + chunk.depth;
    for (size_t b = 0; b < blocks.size(); ++b) {
      const float* const block = filters_.slice(blocks[b], 0);
      product.filters[b] = block + (chunk.first_row * width);
      product.next_filters[b] = reinterpret_cast<uintptr_t>(block) + (next * width * kFloatBytes);
    }
    simd_.sparse_products[blocks.size()](product);
    product.nonzeros += table.count;
    product.is_first = false;
  });
}

}  // namespace convserve::cpu
