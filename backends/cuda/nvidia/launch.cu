#include <algorithm>

#include "backends/cuda/nvidia/launch.h"

namespace convserve::cuda {
namespace {

constexpr int kThreadsPerBlock = 256;
constexpr int64_t kMostBlocks = 1 << 20;

// Without __grid_constant__, indexing the functor's arrays would copy it to each thread's memory.
template <class Typed>
__global__ void __launch_bounds__(kThreadsPerBlock)
    do_items(const __grid_constant__ Typed functor, int64_t items) {
  const int64_t threads = int64_t{gridDim.x} * kThreadsPerBlock;
  for (int64_t item = (int64_t{blockIdx.x} * kThreadsPerBlock) + threadIdx.x; item < items;
       item += threads) {
    functor(item);
  }
}

}  // namespace

cudaError_t launch_functor(const Functor& functor, cudaStream_t stream) {
  return std::visit(
      [&]<class Typed>(const Typed& typed) {
        static_assert(sizeof typed < 4000, "a kernel's parameters end at 4 KB");
        int64_t items = typed.items();
        if (items == 0) return cudaSuccess;
        const int64_t blocks = (items + kThreadsPerBlock - 1) / kThreadsPerBlock;
        std::array<void*, 2> arguments = {const_cast<Typed*>(&typed), &items};
        return cudaLaunchKernel(do_items<Typed>,
                                static_cast<unsigned>(std::min(blocks, kMostBlocks)),
                                kThreadsPerBlock, arguments.data(), 0, stream);
      },
      functor);
}

}  // namespace convserve::cuda
