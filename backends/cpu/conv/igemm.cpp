#include "backends/cpu/conv/igemm.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/conv/even_parts.h"

namespace convserve::cpu {
namespace {

// One output of one of the table's pixels, from its own group's inputs alone.
float sum_within_group(const PixelTable& table, int64_t row, const PackedFilters& filters,
                       const FilterBlock& filter_block, int64_t lane) {
  const int64_t inputs = filters.depth / filters.groups_in_a_block;
  const int64_t first = lane / (filter_block.outputs / filters.groups_in_a_block) * inputs;
  float sum = 0;
  for (int64_t k = first; k < first + inputs; ++k) {
    const int64_t begin = k - (k % filters.slice_depth);
    const int64_t tap_pitch =
        std::min(filters.slice_depth, filters.depth - begin) * filter_block.width;
    const float* const weights =
        filters.slice(filter_block, begin) + ((k - begin) * filter_block.width) + lane;
    const float* const* source = table.sources + row;
    for (const int64_t tap : table.taps) {
      sum += (*source)[filter_block.first_input + k] * weights[tap * tap_pitch];
      source += table.sources_pitch;
    }
  }
  return sum;
}

// Groups that share a filter block have zeros between their filters, and zero times a NaN or an
// infinity is NaN. Every other group's lanes get it, so it shows in the first lane or in the last.
void keep_groups_apart(const PixelTable& table, const PackedFilters& filters,
                       const FilterBlock& filter_block, const Destination& to) {
  for (int64_t row = 0; row < table.count; ++row) {
    const int64_t pixel = table.pixels[row];
    float* const outputs = to.data + (pixel * to.pitch) + filter_block.first_output;
    if (!std::isunordered(outputs[0], outputs[filter_block.outputs - 1])) continue;
    for (int64_t lane = 0; lane < filter_block.outputs; ++lane) {
      const int64_t channel = filter_block.first_output + lane;
      float sum = to.bias[channel] + sum_within_group(table, row, filters, filter_block, lane);
      if (to.residual != nullptr) sum += to.residual[(pixel * to.residual_pitch) + channel];
      outputs[lane] = std::min(std::max(sum, to.low), to.high);
    }
  }
}

}  // namespace

void multiply_filter_block(const PixelTable& table, const PackedFilters& filters,
                           const FilterBlock& filter_block, const BoundEpilogue& epilogue,
                           const Microkernels& simd, Lookahead* lookahead) {
  const Microkernels::Family<IgemmArguments>& igemms = filters.igemms(simd);
  const int64_t most_rows = igemms.most_rows[filter_block.vectors];
  const bool has_runs = table.run_length > 0 && !filters.form.runs_along_depth;
  const auto is_in_one_run = [&](int64_t first, int64_t count) {
    return has_runs && ((table.run_offset + first) % table.run_length) + count <= table.run_length;
  };
  // Filters are fetched a slice ahead, at the rate at which they are used.
  const int64_t rate =
      ceil_divide(filter_block.width * kFloatBytes, ceil_divide(table.count, most_rows));
  IgemmArguments igemm{
      .sources_pitch = table.sources_pitch,
      .source_step = table.source_step,
      .padding = table.padding,
      .taps = table.taps,
      .fetches_patch = lookahead == nullptr,
      .patch = {.channel = filter_block.first_output, .channels = filter_block.outputs}};
  for (int64_t k = 0; k < filters.depth; k += filters.slice_depth) {
    igemm.first_input = filter_block.first_input + k;
    igemm.depth = std::min(filters.slice_depth, filters.depth - k);
    igemm.filters = filters.slice(filter_block, k);
    igemm.continues = k > 0;
    const bool is_last = k + igemm.depth == filters.depth;
    igemm.destination = is_last ? &epilogue.destination() : &epilogue.unfinished();
    igemm.prefetch = {reinterpret_cast<uintptr_t>(filters.slice(filter_block, k + igemm.depth)),
                      std::min(rate, kCacheLine)};
    const int64_t steps = std::ssize(table.taps) * igemm.depth;
    int64_t together =
        lookahead != nullptr ? lookahead->steps_for_a_call() / (steps + 1) : INT32_MAX;
    if (has_runs && !is_in_one_run(0, table.count)) together = 0;
    for_each_even_part(table.count, most_rows, std::max<int64_t>(together, 4),
                       [&](int64_t first, int64_t rows, int64_t parts) {
                         igemm.sources = table.sources + first;
                         igemm.patch.pixels = table.pixels + first;
                         igemm.patch.pixel_count = rows * parts;
                         if (lookahead != nullptr) igemm.prefetch = lookahead->take(parts * steps);
                         const auto& family =
                             filters.igemms(simd, is_in_one_run(first, rows * parts));
                         family.functions[filter_block.vectors][rows](igemm);
                       });
  }
  if (filters.groups_in_a_block > 1) {
    keep_groups_apart(table, filters, filter_block, epilogue.destination());
  }
}

}  // namespace convserve::cpu
