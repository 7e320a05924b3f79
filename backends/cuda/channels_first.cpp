#include "backends/cuda/channels_first.h"

#include "backends/arrange.h"

namespace convserve::cuda {

Arrangement arrange_channels_first(const KernelRequest& request) {
  Arrangement arrangement = arrange_channels_last(request);
  if (is_any_of<Conv, ConvTranspose>(request.op)) {
    arrangement.output = row_major_order(request.output.rank());
    for (size_t i = 0; i < request.inputs.size(); ++i) {
      arrangement.inputs[i] = row_major_order(request.input(i).rank());
    }
  } else if (is_any_of<Pool, Resize, InstanceNorm, Moments>(request.op)) {
    // The GPU's kernels for these take any strides, so nothing is copied for their sake.
    arrangement.inputs[0].reset();
    if (!is_any_of<Moments>(request.op)) arrangement.output = request.input(0).memory_order();
  }
  return arrangement;
}

}  // namespace convserve::cuda
