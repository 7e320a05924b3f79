#include "backends/cpu/conv/igemm.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/conv/even_parts.h"

namespace convserve::cpu {
namespace {

// One output of one of the table's pixels, from its own group's inputs alone.
float sum_within_group(const PixelTable& table, int64_t row, const FilterPanels& filters,
                       const Panel& panel, int64_t lane) {
  const int64_t inputs = filters.depth / filters.groups_in_a_panel;
  const int64_t first = lane / (panel.outputs / filters.groups_in_a_panel) * inputs;
  float sum = 0;
  for (int64_t k = first; k < first + inputs; ++k) {
    const int64_t begin = k - (k % filters.slice_depth);
    const int64_t tap_pitch = std::min(filters.slice_depth, filters.depth - begin) * panel.width;
    const float* const weights = filters.slice(panel, begin) + ((k - begin) * panel.width) + lane;
    const float* const* source = table.sources + row;
    for (const int64_t tap : table.taps) {
      sum += (*source)[panel.first_input + k] * weights[tap * tap_pitch];
      source += table.sources_pitch;
    }
  }
  return sum;
}

// Groups that share a panel have zeros between their filters, and zero times a NaN or an infinity
// is NaN. Every other group's lanes get it, so it shows in the first lane or in the last.
void keep_groups_apart(const PixelTable& table, Interval rows, const FilterPanels& filters,
                       const Panel& panel, const Destination& to) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t pixel = table.pixels[row];
    float* const outputs = to.data + (pixel * to.pitch) + panel.first_output;
    if (!std::isunordered(outputs[0], outputs[panel.outputs - 1])) continue;
    for (int64_t lane = 0; lane < panel.outputs; ++lane) {
      const int64_t channel = panel.first_output + lane;
      float sum = to.bias[channel] + sum_within_group(table, row, filters, panel, lane);
      if (to.residual != nullptr) sum += to.residual[(pixel * to.residual_pitch) + channel];
      outputs[lane] = std::min(std::max(sum, to.low), to.high);
    }
  }
}

}  // namespace

void multiply_panel(const PixelTable& table, const FilterPanels& filters, const Panel& panel,
                    const Finishing& finishing, const Microkernels& simd, Lookahead* lookahead) {
  const Microkernels::Family<Product>& products = filters.products(simd);
  const int64_t most_rows = products.most_rows[panel.vectors];
  const auto& functions = products.functions[panel.vectors];
  // Filters are fetched a slice ahead, at the rate at which they are used.
  const int64_t rate = ceil_divide(panel.width * kFloatBytes, ceil_divide(table.count, most_rows));
  Product product{.sources_pitch = table.sources_pitch,
                  .padding = table.padding,
                  .taps = table.taps,
                  .fetches_patch = lookahead == nullptr,
                  .patch = {.channel = panel.first_output, .channels = panel.outputs}};
  for (int64_t k = 0; k < filters.depth; k += filters.slice_depth) {
    product.first_input = panel.first_input + k;
    product.depth = std::min(filters.slice_depth, filters.depth - k);
    product.filters = filters.slice(panel, k);
    product.continues = k > 0;
    const bool is_last = k + product.depth == filters.depth;
    product.destination = is_last ? &finishing.destination() : &finishing.unfinished();
    product.prefetch = {reinterpret_cast<uintptr_t>(filters.slice(panel, k + product.depth)),
                        std::min(rate, kCacheLine)};
    for_each_even_part(table.count, most_rows, [&](int64_t first, int64_t rows) {
      product.sources = table.sources + first;
      product.patch.pixels = table.pixels + first;
      product.patch.pixel_count = rows;
      if (lookahead != nullptr) {
        product.prefetch = lookahead->take(std::ssize(table.taps) * product.depth);
      }
      functions[rows](product);
      if (!is_last) return;
      if (filters.groups_in_a_panel > 1) {
        keep_groups_apart(table, {first, first + rows}, filters, panel, finishing.destination());
      }
      finishing.apply_late_steps(product.patch);
    });
  }
}

}  // namespace convserve::cpu
