#pragma once

#include <functional>

#include "backends/cpu/kernels.h"
#include "backends/cpu/onednn.h"

namespace convserve::cpu {

// A convolution or a matrix product, in oneDNN's terms.
struct Layer {
  Descriptor source;
  // As they lie in the model.
  Descriptor weights;
  Descriptor destination;
  // The destination's axis that an epilogue's per-channel operands follow, if it has one.
  std::optional<size_t> channel_axis;
  // Returns an empty description if oneDNN has no implementation.
  std::function<dnnl::primitive_desc(const Descriptor& source, const Descriptor& weights,
                                     const dnnl::primitive_attr&)>
      choose;
};

// Packs the weights, and fuses as much of the epilogue as a fast implementation takes. The rest of
// it runs in place afterwards.
KernelPointer compile_layer(const Layer& layer, const KernelRequest& request, Context& context);

}  // namespace convserve::cpu
