#include <dlfcn.h>

#include <filesystem>

#include "backends/cuda/nvidia/cudnn_conv.h"
#include "backends/cuda/nvidia/nvidia_gpu.h"
#include "backends/cuda/nvidia/peer_copy.h"
#include "backends/cuda/nvidia/runtime.h"
#include "base/error.h"

namespace convserve::cuda {
namespace {

// The first with builds for CUDA 13.
constexpr size_t kOldestCudnn = 91200;

// libcudnn only forwards its calls to this library, and aborts the process if it cannot load it.
void require_cudnn_graph() {
  constexpr const char* kName = "libcudnn_graph.so.9";
  Dl_info cudnn{};
  if (dladdr(reinterpret_cast<void*>(cudnnGetVersion), &cudnn) != 0) {
    const auto beside = std::filesystem::path(cudnn.dli_fname).replace_filename(kName);
    if (dlopen(beside.c_str(), RTLD_LAZY) != nullptr) return;
  }
  if (dlopen(kName, RTLD_LAZY) == nullptr)
    fail(Code::Unavailable, "cuDNN is incomplete ({})", dlerror());
}

class NvidiaLibrary : public Library {
 public:
  int count_gpus() const override {
    require_cudnn_graph();
    if (const size_t version = cudnnGetVersion(); version < kOldestCudnn) {
      fail(Code::Unavailable, "cuDNN {}.{} is too old; 9.12 is needed", version / 10000,
           version / 100 % 100);
    }
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver) {
      int driver = 0;
      cudaDriverGetVersion(&driver);
      fail(Code::Unavailable, "the driver is for CUDA {}.{}, and 13.0 is needed", driver / 1000,
           driver / 10 % 100);
    }
    if (status != cudaSuccess) fail(Code::Unavailable, "{}", cudaGetErrorString(status));
    return count;
  }

  int64_t free_bytes(int index) const override {
    use_gpu(index);
    return free_bytes_of_current_gpu();
  }

  Card describe(int index) const override { return describe_gpu(index); }

  std::shared_ptr<Gpu> open(int index, Precision precision,
                            const GpuOptions& options) const override {
    return open_gpu(index, precision, options);
  }

  bool connect(int index, int peer) const override { return enable_peer_access(index, peer); }

  void check(const ConvProblem& problem) const override { check_geometry(problem); }

  std::unique_ptr<ConvPlan> plan_for(const std::string& description, Precision precision,
                                     const ConvProblem& problem,
                                     int64_t most_workspace) const override {
    return plan_for_absent_gpu(description, problem, precision, most_workspace);
  }
};

}  // namespace
}  // namespace convserve::cuda

extern "C" [[gnu::visibility("default")]] const convserve::cuda::Library* convserve_cuda_library() {
  static const convserve::cuda::NvidiaLibrary library;
  return &library;
}
