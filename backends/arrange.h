#pragma once

#include "backends/device.h"

namespace convserve {

// The layouts that the CPU's and the GPU's kernels both work in: images are channels-last, and
// whatever is reduced or normalised lies together.
Arrangement arrange_channels_last(const KernelRequest& request);

}  // namespace convserve
