#pragma once

#include <memory>
#include <string>

#include "backends/device.h"
#include "backends/host_stream.h"

namespace convserve::cpu {

std::unique_ptr<Device> make_device(std::string name, const HostThreads& threads,
                                    int64_t memory_limit);

// For example "oneDNN 3.13.4".
std::string library_version();

}  // namespace convserve::cpu
