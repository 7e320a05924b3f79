#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/conv/machine.h"
#include "backends/cpu/conv/conv_geometry.h"

namespace convserve::cpu {

// As many neighbouring filters as one register block computes.
struct Panel {
  int64_t first_output;
  int64_t outputs;
  // The microkernels' first index.
  int64_t vectors;
  // Floats for each tap and input channel.
  int64_t width;
  int64_t first_input;
  int64_t offset;
};

// A layer's weights as [panel][slice of the depth][tap][depth][width], which is the order in which
// they are read. Direct convolution and Winograd's share them, and no input shape changes them.
struct FilterPanels {
  struct Form {
    // A row of taps counts as one, of that many times the depth.
    bool joins_columns = false;
    // For Microkernels::dot_products.
    bool runs_along_depth = false;
  };

  FilterPanels(const Plane& plane, const Machine& machine, Form given);

  void pack(const Plane& plane, const Machine& machine);
  const float* slice(const Panel& panel, int64_t first_depth) const {
    return reinterpret_cast<const float*>(packed->buffer.get()) + panel.offset +
           (first_depth * taps * panel.width);
  }

  // For a layer of nine taps: each input channel's sum of squared weights, over the largest sum.
  const float* input_energies() const {
    return reinterpret_cast<const float*>(packed->buffer.get()) + floats;
  }
  const Microkernels::Family<Product>& products(const Microkernels& simd) const {
    return form.runs_along_depth ? simd.dot_products : simd.products;
  }

  Form form;
  // Narrow groups are computed several at a time, with zeros between them, to fill a vector.
  int64_t groups_in_a_panel;
  int64_t taps;
  int64_t depth;
  int64_t slice_depth;
  // The first is the widest.
  std::vector<Panel> panels;
  int64_t floats = 0;
  std::shared_ptr<const PackedWeights> packed;
};

}  // namespace convserve::cpu
