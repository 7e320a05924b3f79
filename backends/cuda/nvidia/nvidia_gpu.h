#pragma once

#include "backends/cuda/gpu.h"

namespace convserve::cuda {

int64_t free_bytes_of_current_gpu();

Card describe_gpu(int index);

std::shared_ptr<Gpu> open_gpu(int index, Precision precision, GpuOptions options);

}  // namespace convserve::cuda
