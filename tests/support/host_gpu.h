#pragma once

#include <functional>
#include <memory>

#include "backends/cuda/cuda_device.h"

namespace convserve::test {

// Stands in for a GPU, so that the CUDA back end's own code runs in every test run. Its functors
// are the real ones, in a loop. Convolutions and products are plain loops over what the libraries
// would be told, and each convolution is first shown to the real cuDNN, where that is installed. Of
// the activations, its ready-made engines fuse only Relu. With `fuses` off, none fuses anything.
std::shared_ptr<cuda::Gpu> make_host_gpu(bool fuses);

std::unique_ptr<Device> on_host(cuda::Precision precision, bool fuses,
                                const cuda::Tuning& tuning = {});

// The same GPU, real or not, with another Gpu::plan(), or with no engine for any convolution.
using Planner = std::function<std::unique_ptr<cuda::ConvPlan>(const cuda::ConvProblem&, int64_t)>;
std::shared_ptr<cuda::Gpu> with_engines(std::shared_ptr<cuda::Gpu> gpu, Planner planner);
std::shared_ptr<cuda::Gpu> without_engines(std::shared_ptr<cuda::Gpu> gpu);

// Why there is no cuDNN to ask, or no GPU to use; empty if there is.
const std::string& why_no_cudnn();
const std::string& why_no_gpu();

}  // namespace convserve::test
