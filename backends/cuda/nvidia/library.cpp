#include "backends/cuda/nvidia/cudnn_conv.h"
#include "backends/cuda/nvidia/nvidia_gpu.h"
#include "backends/cuda/nvidia/peer_copy.h"
#include "backends/cuda/nvidia/runtime.h"
#include "graph/error.h"

namespace convserve::cuda {
namespace {

// The first with builds for CUDA 13.
constexpr size_t kOldestCudnn = 91200;

class NvidiaLibrary : public Library {
 public:
  int count_gpus() const override {
    if (const size_t version = cudnnGetVersion(); version < kOldestCudnn) {
      fail(Code::Unavailable, "cuDNN {}.{} is too old; 9.12 is needed", version / 10000,
           version / 100 % 100);
    }
    int driver = 0;
    cudaDriverGetVersion(&driver);
    int count = 0;
    if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
      fail(Code::Unavailable, "{} (the driver is for CUDA {}.{}, and 13.0 is needed)",
           cudaGetErrorString(status), driver / 1000, driver / 10 % 100);
    }
    return count;
  }

  int64_t free_bytes(int index) const override {
    use_gpu(index);
    size_t free = 0;
    size_t total = 0;
    cuda::check(cudaMemGetInfo(&free, &total), "measure the GPU's memory");
    return static_cast<int64_t>(free);
  }

  std::unique_ptr<Gpu> open(int index, Precision precision) const override {
    return open_gpu(index, precision);
  }

  void connect(int index, int peer) const override { enable_peer_access(index, peer); }

  void check(const ConvProblem& problem) const override { check_geometry(problem); }
};

}  // namespace
}  // namespace convserve::cuda

extern "C" const convserve::cuda::Library* convserve_cuda_library() {
  static const convserve::cuda::NvidiaLibrary library;
  return &library;
}
