#pragma once

#include "backends/cuda/gpu.h"

namespace convserve::cuda {

std::unique_ptr<Gpu> open_gpu(int index, Precision precision);

}  // namespace convserve::cuda
