#pragma once

#include <cuda_runtime_api.h>

#include "graph/layout.h"

namespace convserve::cuda {

void enable_peer_access(int index, int peer);

// Between two devices' memory. Without peer access, the driver goes through the host.
void copy_between_gpus(const View& from, const std::byte* source, const View& to, std::byte* target,
                       cudaStream_t stream);

}  // namespace convserve::cuda
