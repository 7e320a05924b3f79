#pragma once

#include <memory>
#include <string>

#include "backends/device.h"
#include "backends/executors.h"

namespace convserve::cpu {

// Who computes convolutions and products.
enum class Layers : uint8_t { Fastest, OneDnn };

std::unique_ptr<Device> make_device(std::string name, const HostThreads& threads,
                                    int64_t memory_limit, Layers layers = Layers::Fastest);

// For example "oneDNN 3.13.4".
std::string library_version();

}  // namespace convserve::cpu
