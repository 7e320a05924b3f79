#pragma once

#include <functional>
#include <vector>

#include "backends/device.h"

namespace convserve {

// Runs `give` on the one thread that feeds the devices' own streams, and waits until the devices
// have done what it gave them. Throws its failure, or else their first one.
//
// Any thread may call it. Calls are fed in order, and the next is fed while the devices still work
// on the last.
void feed(const std::vector<Device*>& devices, const std::function<void()>& give);

// Calls `compile(i)` for each number below `count`, where the device's kernels may be compiled.
// Between calls it lets the device's runs go on.
void compile_each(Device& device, size_t count, const std::function<void(size_t)>& compile);

}  // namespace convserve
