#include "backends/cpu/conv/packed_filters.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/vectorized.h"
#include "base/error.h"

namespace convserve::cpu {
namespace {

constexpr int64_t kMostGroupsAtOnce = 8;

// Which of a filter block's outputs a lane holds; see Patch.
int64_t output_in_lane(const FilterBlock& filter_block, int64_t lane, int64_t lanes) {
  const bool overlaps = lane >= lanes && lane >= filter_block.width - lanes;
  return overlaps ? lane - (filter_block.width - filter_block.outputs) : lane;
}

int64_t stored_depth(const PackedFilters::Form& form, int64_t depth) {
  return form.pairs_inputs ? depth + (depth % 2) : depth;
}

// How many neighbouring inputs lie together for each output.
int64_t inputs_together(const PackedFilters::Form& form, int64_t lanes) {
  return form.runs_along_depth ? lanes : (form.pairs_inputs ? 2 : 1);
}

void pack_slice(const PackedFilters& filters, const ConvGeometry& geometry,
                const FilterBlock& filter_block, Interval depths, int64_t lanes, float* slice) {
  const int64_t joined = geometry.taps() / filters.taps;
  const int64_t channels = filters.depth / joined;
  const int64_t together = inputs_together(filters.form, lanes);
  const int64_t odd = stored_depth(filters.form, depths.size()) - depths.size();
  const int64_t tap_pitch = (depths.size() + odd) * filter_block.width;
  std::fill_n(slice, filters.taps * tap_pitch, 0.0F);
  for (int64_t lane = 0; lane < filter_block.width; ++lane) {
    const int64_t output = filter_block.first_output +
                           (together > 1 ? lane : output_in_lane(filter_block, lane, lanes));
    if (output >= filter_block.first_output + filter_block.outputs) break;
    const int64_t group = output / geometry.outputs;
    const float* const first = geometry.filter(group, output % geometry.outputs, 0);
    int64_t column = depths.begin / channels;
    int64_t channel = depths.begin % channels;
    for (int64_t k = odd; k < depths.size() + odd; ++k) {
      const int64_t input = filter_block.first_input + channel - (group * geometry.inputs);
      if (input >= 0 && input < geometry.inputs) {
        const float* from = first + (input * geometry.weights_input_pitch) + column;
        float* to = slice + ((k & -together) * filter_block.width) + (lane * together) +
                    (k & (together - 1));
        for (int64_t tap = 0; tap < filters.taps; ++tap) to[tap * tap_pitch] = from[tap * joined];
      }
      if (++channel < channels) continue;
      channel = 0;
      ++column;
    }
    for (int64_t tap = 0; tap < filters.taps && odd > 0; ++tap) {
      float* const pair = slice + (tap * tap_pitch) + (2 * lane);
      pair[0] = pair[1] /= 2;
    }
  }
}

void measure_inputs(const ConvGeometry& geometry, float* energies) {
  // Far from the denormal numbers, which are slow.
  constexpr double kLeastEnergy = 1e-18;
  std::vector<double> squares(geometry.groups * geometry.inputs);
  for (int64_t group = 0; group < geometry.groups; ++group) {
    for (int64_t output = 0; output < geometry.outputs; ++output) {
      for (int64_t input = 0; input < geometry.inputs; ++input) {
        const float* const taps = geometry.filter(group, output, input);
        double sum = 0;
        for (const double weight : std::span(taps, geometry.taps())) sum += weight * weight;
        squares[(group * geometry.inputs) + input] += sum;
      }
    }
  }
  const double largest = std::max(std::ranges::max(squares), std::numeric_limits<double>::min());
  std::ranges::transform(squares, energies, [&](double square) {
    return static_cast<float>(std::max(square / largest, kLeastEnergy));
  });
}

CONVSERVE_VECTORIZED bool all_finite(const float* values, int64_t count) {
  int others = 0;
#pragma omp simd reduction(| : others)
  for (int64_t i = 0; i < count; ++i) others |= std::abs(values[i]) < INFINITY ? 0 : 1;
  return others == 0;
}

int64_t groups_at_once(const ConvGeometry& geometry, int64_t lanes) {
  int64_t best = 1;
  for (int64_t count = 2; count <= kMostGroupsAtOnce && count * geometry.outputs <= lanes;
       ++count) {
    if (geometry.groups % count == 0) best = count;
  }
  return best;
}

}  // namespace

PackedFilters::PackedFilters(const ConvGeometry& geometry, const Machine& machine, Form given)
    : form(given),
      groups_in_a_block(groups_at_once(geometry, machine.simd.lanes)),
      taps(form.joins_columns ? geometry.rows.taps : geometry.taps()) {
  const int64_t lanes = machine.simd.lanes;
  depth = groups_in_a_block * geometry.inputs * (geometry.taps() / taps);

  const int64_t outputs = groups_in_a_block * geometry.outputs;
  const int64_t unit = lanes / inputs_together(form, lanes);
  const int64_t vectors = ceil_divide(outputs, unit);
  int64_t count = form.runs_along_depth ? 1 : ceil_divide(vectors, machine.simd.most_vectors);
  // Winograd shares out a small map by its filter blocks, and three would leave a thread idle.
  const bool is_tiled = taps == kTileTaps && geometry.rows.stride == 1 && geometry.groups == 1;
  if (is_tiled && count % 2 == 1 && count < 6 && vectors >= 3 * (count + 1)) ++count;
  for (int64_t group = 0; group < geometry.groups; group += groups_in_a_block) {
    for (int64_t i = 0, done = 0; i < count; ++i) {
      const int64_t held = (vectors / count) + (i < vectors % count ? 1 : 0);
      filter_blocks.push_back({.first_output = (group * geometry.outputs) + done,
                               .outputs = std::min(held * unit, outputs - done),
                               .vectors = held,
                               .width = held * unit,
                               .first_input = group * geometry.inputs,
                               .offset = floats});
      done += held * unit;
      floats += held * unit * taps * stored_depth(form, depth);
    }
  }

  // Each slice reads and writes the outputs once more, so one with many taps is larger.
  constexpr int64_t kLeastSlice = int64_t{64} << 10;
  const int64_t slice_bytes = std::max(machine.cache_bytes / (taps == 1 ? 16 : 4), kLeastSlice);
  const int64_t most_depth = slice_bytes / (taps * filter_blocks.front().width * kFloatBytes);
  const int64_t slices = ceil_divide(depth, std::max(most_depth / lanes * lanes, 2 * lanes));
  slice_depth = std::min(ceil_divide(depth, slices * lanes) * lanes, depth);
}

std::vector<FilterBlock> PackedFilters::blocks_for(const ConvGeometry& geometry) const {
  std::vector<FilterBlock> blocks;
  for (FilterBlock block : filter_blocks) {
    const Interval own{block.first_output, block.first_output + block.outputs};
    const int64_t shared = overlap(own, geometry.channels).size();
    if (shared <= 0) continue;
    if (shared < block.outputs) return {};
    block.first_output -= geometry.channels.begin;
    block.first_input -= geometry.first_input;
    blocks.push_back(block);
  }
  return blocks;
}

void PackedFilters::pack(const ConvGeometry& geometry, const Machine& machine) {
  const int64_t lanes = machine.simd.lanes;
  const std::string layout = format_shape(
      {lanes, geometry.groups, geometry.inputs, geometry.outputs, geometry.weights_input_pitch,
       geometry.weights_output_pitch, taps, slice_depth, filter_blocks.front().width,
       std::ssize(filter_blocks), inputs_together(form, lanes)});
  const int64_t energies = taps == kTileTaps ? geometry.groups * geometry.inputs : 0;
  const auto pack_block = [&](const FilterBlock& filter_block, float* to) {
    for (int64_t k = 0; k < depth; k += slice_depth) {
      pack_slice(*this, geometry, filter_block, {k, std::min(k + slice_depth, depth)}, lanes,
                 to + filter_block.offset + (k * taps * filter_block.width));
    }
  };
  const auto write = [&](std::byte* bytes) {
    if (energies > 0) measure_inputs(geometry, cpu::floats(bytes) + floats);
    const int64_t count = std::ssize(filter_blocks);
    Team(machine.packing_threads).for_ranges(count, floats / count, [&](int64_t i, int64_t end) {
      for (; i < end; ++i) pack_block(filter_blocks[i], cpu::floats(bytes));
    });
    cpu::floats(bytes)[floats + energies] = all_finite(cpu::floats(bytes), floats) ? 1 : 0;
  };
  packed = machine.weights.get(*geometry.weights, "filter_blocks" + layout,
                               (floats + energies + 1) * kFloatBytes, write);
}

}  // namespace convserve::cpu
