#pragma once

#include <memory>
#include <string>

#include "backends/cuda/gpu.h"
#include "backends/device.h"

namespace convserve::cuda {

// `precision` is the one that the GPU was opened with.
std::unique_ptr<Device> make_device(std::string name, const std::shared_ptr<Gpu>& gpu,
                                    Precision precision, int64_t memory_limit,
                                    Fusion fusion = Fusion::Ready);

}  // namespace convserve::cuda
