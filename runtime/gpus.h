#pragma once

#include <memory>
#include <vector>

#include "runtime/devices.h"

namespace convserve {

// One device for each index, which may repeat; with none, one for each GPU. Throws Unavailable,
// with the reason, if any cannot be used or fails its self-test.
std::vector<std::unique_ptr<Device>> open_gpus(std::vector<int> indices,
                                               const DeviceOptions& options);

}  // namespace convserve
