#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/conv/conv_geometry.h"
#include "backends/cpu/conv/machine.h"

namespace convserve::cpu {

// As many neighbouring filters as one register block computes.
struct FilterBlock {
  int64_t first_output;
  int64_t outputs;
  // The microkernels' first index.
  int64_t vectors;
  // Floats for each tap and input channel.
  int64_t width;
  int64_t first_input;
  int64_t offset;
};

// A layer's weights as [filter block][slice of the depth][tap][depth][width], which is the order in
// which they are read. Direct convolution and Winograd's share them, and no input shape changes
// them.
struct PackedFilters {
  struct Form {
    // A row of taps counts as one, of that many times the depth.
    bool joins_columns = false;
    // For Microkernels::dot_igemms.
    bool runs_along_depth = false;
    // For Microkernels::pair_igemms. A slice is then [tap][pair of the depth][width][2], and if its
    // depth is odd, the first input is paired with itself at half the weight.
    bool pairs_inputs = false;

    bool is_plain() const { return !joins_columns && !runs_along_depth && !pairs_inputs; }
  };

  PackedFilters(const ConvGeometry& geometry, const Machine& machine, Form given);

  void pack(const ConvGeometry& geometry, const Machine& machine);
  const float* slice(const FilterBlock& filter_block, int64_t first_depth) const {
    return reinterpret_cast<const float*>(packed->buffer.get()) + filter_block.offset +
           (first_depth * taps * filter_block.width);
  }

  // For a layer of nine taps: each input channel's sum of squared weights, over the largest sum.
  const float* input_energies() const {
    return reinterpret_cast<const float*>(packed->buffer.get()) + floats;
  }
  // Only then does a zero among the inputs add nothing.
  bool are_finite() const {
    return reinterpret_cast<const float*>(packed->buffer.get() + packed->bytes)[-1] != 0;
  }
  // Those that hold the geometry's channels, counted as its views count them. There are none if
  // the channels start or end inside a block.
  std::vector<FilterBlock> blocks_for(const ConvGeometry& geometry) const;
  const Microkernels::Family<IgemmArguments>& igemms(const Microkernels& simd,
                                                     bool is_evenly_spaced = false) const {
    if (form.runs_along_depth) return simd.dot_igemms;
    if (form.pairs_inputs) return is_evenly_spaced ? simd.even_pair_igemms : simd.pair_igemms;
    return is_evenly_spaced ? simd.even_igemms : simd.igemms;
  }

  Form form;
  // Narrow groups are computed several at a time, with zeros between them, to fill a vector.
  int64_t groups_in_a_block;
  int64_t taps;
  int64_t depth;
  int64_t slice_depth;
  // The first is the widest.
  std::vector<FilterBlock> filter_blocks;
  int64_t floats = 0;
  std::shared_ptr<const PackedWeights> packed;
};

}  // namespace convserve::cpu
