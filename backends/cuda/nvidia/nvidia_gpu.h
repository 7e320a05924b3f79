#pragma once

#include "backends/cuda/gpu.h"

namespace convserve::cuda {

int64_t free_bytes_of_current_gpu();

std::unique_ptr<Gpu> open_gpu(int index, Precision precision);

}  // namespace convserve::cuda
