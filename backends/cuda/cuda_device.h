#pragma once

#include <memory>
#include <string>

#include "backends/cuda/gpu.h"
#include "backends/device.h"

namespace convserve::cuda {

// The kernel for a convolution that no engine takes.
constexpr std::string_view kPlainConvolution = "cuda:conv";

// `precision` is the one that the GPU was opened with.
std::unique_ptr<Device> make_device(std::string name, const std::shared_ptr<Gpu>& gpu,
                                    Precision precision, int64_t memory_limit);

}  // namespace convserve::cuda
