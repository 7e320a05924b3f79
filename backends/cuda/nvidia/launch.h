#pragma once

#include <cuda_runtime_api.h>

#include "backends/cuda/functors/functor.h"

namespace convserve::cuda {

cudaError_t launch_functor(const Functor& functor, cudaStream_t stream);

}  // namespace convserve::cuda
