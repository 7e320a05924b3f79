#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/devices.h"

namespace convserve {

// One device for each index, which may repeat; with none, one for each GPU. Throws Unavailable,
// with the reason, if any cannot be used or fails its self-test. Adds to `warnings` whatever
// they must do more slowly than they should.
std::vector<std::unique_ptr<Device>> open_gpus(std::vector<int> indices,
                                               const DeviceOptions& options,
                                               std::vector<std::string>& warnings);

}  // namespace convserve
