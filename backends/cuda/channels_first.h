#pragma once

#include "backends/device.h"

namespace convserve::cuda {

// As arrange_channels_last(), but convolutions are row-major, and the layers between them follow.
Arrangement arrange_channels_first(const KernelRequest& request);

}  // namespace convserve::cuda
