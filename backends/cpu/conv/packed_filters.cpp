#include "backends/cpu/conv/packed_filters.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/parallel.h"
#include "base/error.h"

namespace convserve::cpu {
namespace {

constexpr int64_t kMostGroupsAtOnce = 8;

// Which of a panel's outputs a lane holds; see Patch.
int64_t output_in_lane(const Panel& panel, int64_t lane, int64_t lanes) {
  const bool overlaps = lane >= lanes && lane >= panel.width - lanes;
  return overlaps ? lane - (panel.width - panel.outputs) : lane;
}

void pack_slice(const FilterPanels& filters, const Plane& plane, const Panel& panel,
                Interval depths, int64_t lanes, float* slice) {
  const int64_t joined = plane.taps() / filters.taps;
  const int64_t channels = filters.depth / joined;
  const int64_t tap_pitch = depths.size() * panel.width;
  std::fill_n(slice, filters.taps * tap_pitch, 0.0F);
  for (int64_t lane = 0; lane < panel.width; ++lane) {
    const int64_t output = panel.first_output + output_in_lane(panel, lane, lanes);
    if (output >= panel.first_output + panel.outputs) break;
    const int64_t group = output / plane.outputs;
    const float* const first = plane.filter(group, output % plane.outputs, 0);
    int64_t column = depths.begin / channels;
    int64_t channel = depths.begin % channels;
    for (int64_t k = 0; k < depths.size(); ++k) {
      const int64_t input = panel.first_input + channel - (group * plane.inputs);
      if (input >= 0 && input < plane.inputs) {
        const float* from = first + (input * plane.weights_input_pitch) + column;
        float* to = slice + (filters.form.runs_along_depth
                                 ? (((k / lanes * panel.width) + lane) * lanes) + (k % lanes)
                                 : (k * panel.width) + lane);
        for (int64_t tap = 0; tap < filters.taps; ++tap) to[tap * tap_pitch] = from[tap * joined];
      }
      if (++channel < channels) continue;
      channel = 0;
      ++column;
    }
  }
}

void measure_inputs(const Plane& plane, float* energies) {
  // Far from the denormal numbers, which are slow.
  constexpr double kLeastEnergy = 1e-18;
  std::vector<double> squares(plane.groups * plane.inputs);
  for (int64_t group = 0; group < plane.groups; ++group) {
    for (int64_t output = 0; output < plane.outputs; ++output) {
      for (int64_t input = 0; input < plane.inputs; ++input) {
        const float* const taps = plane.filter(group, output, input);
        double sum = 0;
        for (const double weight : std::span(taps, plane.taps())) sum += weight * weight;
        squares[(group * plane.inputs) + input] += sum;
      }
    }
  }
  const double largest = std::max(std::ranges::max(squares), std::numeric_limits<double>::min());
  std::ranges::transform(squares, energies, [&](double square) {
    return static_cast<float>(std::max(square / largest, kLeastEnergy));
  });
}

int64_t groups_at_once(const Plane& plane, int64_t lanes) {
  int64_t best = 1;
  for (int64_t count = 2; count <= kMostGroupsAtOnce && count * plane.outputs <= lanes; ++count) {
    if (plane.groups % count == 0) best = count;
  }
  return best;
}

}  // namespace

FilterPanels::FilterPanels(const Plane& plane, const Machine& machine, Form given)
    : form(given),
      groups_in_a_panel(groups_at_once(plane, machine.simd.lanes)),
      taps(form.joins_columns ? plane.rows.taps : plane.taps()) {
  const int64_t lanes = machine.simd.lanes;
  depth = groups_in_a_panel * plane.inputs * (plane.taps() / taps);

  const int64_t outputs = groups_in_a_panel * plane.outputs;
  const int64_t unit = form.runs_along_depth ? 1 : lanes;
  const int64_t vectors = ceil_divide(outputs, unit);
  const int64_t count = form.runs_along_depth ? 1 : ceil_divide(vectors, machine.simd.most_vectors);
  for (int64_t group = 0; group < plane.groups; group += groups_in_a_panel) {
    for (int64_t i = 0, done = 0; i < count; ++i) {
      const int64_t held = (vectors / count) + (i < vectors % count ? 1 : 0);
      panels.push_back({.first_output = (group * plane.outputs) + done,
                        .outputs = std::min(held * unit, outputs - done),
                        .vectors = held,
                        .width = held * unit,
                        .first_input = group * plane.inputs,
                        .offset = floats});
      done += held * unit;
      floats += held * unit * taps * depth;
    }
  }

  // Each slice adds a pass over the outputs, so one with many taps is larger.
  constexpr int64_t kLeastSlice = int64_t{64} << 10;
  const int64_t slice_bytes = std::max(machine.cache_bytes / (taps == 1 ? 16 : 4), kLeastSlice);
  const int64_t most_depth = slice_bytes / (taps * panels.front().width * kFloatBytes);
  const int64_t slices = ceil_divide(depth, std::max(most_depth / lanes * lanes, 2 * lanes));
  slice_depth = std::min(ceil_divide(depth, slices * lanes) * lanes, depth);
}

void FilterPanels::pack(const Plane& plane, const Machine& machine) {
  const int64_t lanes = machine.simd.lanes;
  const std::string layout =
      format_shape({lanes, plane.groups, plane.inputs, plane.outputs, plane.weights_input_pitch,
                    plane.weights_output_pitch, taps, slice_depth, panels.front().width});
  const int64_t energies = taps == kTileTaps ? plane.groups * plane.inputs : 0;
  packed = machine.weights.get(
      *plane.weights, "panels" + layout, (floats + energies) * kFloatBytes, [&](std::byte* bytes) {
        if (energies > 0) measure_inputs(plane, cpu::floats(bytes) + floats);
        parallel_ranges(
            std::ssize(panels), floats / std::ssize(panels), [&](int64_t i, int64_t end) {
              for (; i < end; ++i) {
                const Panel& panel = panels[i];
                for (int64_t k = 0; k < depth; k += slice_depth) {
                  pack_slice(*this, plane, panel, {k, std::min(k + slice_depth, depth)}, lanes,
                             cpu::floats(bytes) + panel.offset + (k * taps * panel.width));
                }
              }
            });
      });
}

}  // namespace convserve::cpu
