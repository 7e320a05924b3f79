#pragma once

#include <cuda_runtime_api.h>

#include "backends/cuda/functors/functor.h"

namespace convserve::cuda {

cudaError_t launch_job(const Job& job, cudaStream_t stream);

}  // namespace convserve::cuda
