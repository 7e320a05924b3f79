#include "backends/cuda/nvidia/nvidia_gpu.h"

#include <cublas_v2.h>

#include "backends/cuda/nvidia/cudnn_conv.h"
#include "backends/cuda/nvidia/launch.h"
#include "backends/cuda/nvidia/nvidia_stream.h"
#include "base/error.h"
#include "base/text.h"

namespace convserve::cuda {

// Beside the other two, which it would hide from inside the unnamed namespace.
static void check(cublasStatus_t status, std::string_view what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? Code::DeviceFull : Code::Internal,
       "cuBLAS could not {}: {}", what, cublasGetStatusString(status));
}

namespace {

// The frontend reports an engine that could not be loaded for lack of memory as one that does not
// suit, and the plan would then keep a slower one for good.
bool has_room_for_engines() { return free_bytes_of_current_gpu() >= int64_t{128} << 20; }

// Its handles belong to the GPU that is current when it is made.
class NvidiaGpu : public Gpu {
 public:
  NvidiaGpu(int index, const Card& card, Precision precision, const GpuOptions& options)
      : precision_(precision),
        stream_(index, options),
        cublas_workspace_(stream_.allocate(card.cublas_workspace_bytes())) {
    cudnnHandle_t cudnn = nullptr;
    check(cudnnCreate(&cudnn), "start");
    cudnn_ = own(cudnn, cudnnDestroy);
    check(cudnnSetStream(cudnn, stream_.compute_stream()), "take a stream");
    cublasHandle_t cublas = nullptr;
    check(cublasCreate(&cublas), "start");
    cublas_ = own(cublas, cublasDestroy);
    check(cublasSetStream(cublas, stream_.compute_stream()), "take a stream");
    // After the stream, which resets it. One serves all runs, since they share that stream.
    check(cublasSetWorkspace(cublas, cublas_workspace_.get(), card.cublas_workspace_bytes()),
          "take a workspace");
  }

  Stream& stream() override { return stream_; }
  int32_t* fault() override { return stream_.fault(); }
  Buffer allocate(int64_t bytes) override { return stream_.allocate(bytes); }
  void trim_memory_pool() override { stream_.trim_memory_pool(); }
  void stage_copies_with(int peer) override { stream_.stage_copies_with(peer); }

  void write(std::byte* target, std::span<const std::byte> bytes) override {
    stream_.write(target, bytes);
  }

  std::unique_ptr<ConvPlan> plan(const ConvProblem& problem, int64_t most_workspace) override {
    auto plan = plan_convolution(cudnn_.get(), problem, precision_, most_workspace);
    if (plan || has_room_for_engines()) return plan;
    trim_memory_pool();
    if (has_room_for_engines())
      return plan_convolution(cudnn_.get(), problem, precision_, most_workspace);
    fail(Code::DeviceFull, "the GPU has only {} free, too little for cuDNN to load an engine",
         format_bytes(free_bytes_of_current_gpu()));
  }

  void launch(const Functor& functor) override {
    check(launch_functor(functor, stream_.compute_stream()), "launch a kernel");
  }

  void multiply(const MatrixProduct& product) override {
    // In the order of Precision.
    constexpr std::array kComputeTypes = {CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32,
                                          CUBLAS_COMPUTE_32F_FAST_16F,
                                          CUBLAS_COMPUTE_32F_FAST_16BF};
    if (product.is_double) {
      multiply_as<double>(product, CUDA_R_64F, CUBLAS_COMPUTE_64F);
    } else {
      multiply_as<float>(product, CUDA_R_32F, kComputeTypes[std::to_underlying(precision_)]);
    }
  }

 private:
  // cuBLAS is column-major, where the same bytes are the transposes, so the factors change places.
  template <class Real>
  void multiply_as(const MatrixProduct& p, cudaDataType type, cublasComputeType_t compute_type) {
    const Real one = 1;
    const Real zero = 0;
    check(cublasGemmStridedBatchedEx_64(
              cublas_.get(), p.is_b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N, p.columns,
              p.rows, p.depth, &one, p.b, type, p.is_b_transposed ? p.depth : p.columns, p.b_step,
              p.a, type, p.depth, p.a_step, &zero, p.product, type, p.columns, p.rows * p.columns,
              p.batch, compute_type, CUBLAS_GEMM_DEFAULT),
          "multiply");
  }

  Precision precision_;
  NvidiaStream stream_;
  Buffer cublas_workspace_;
  std::shared_ptr<cudnnContext> cudnn_;
  std::shared_ptr<cublasContext> cublas_;
};

}  // namespace

int64_t free_bytes_of_current_gpu() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measure the GPU's memory");
  return static_cast<int64_t>(free);
}

Card describe_gpu(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe the GPU");
  return {.name = static_cast<const char*>(properties.name),
          .major = properties.major,
          .minor = properties.minor,
          .has_memory_pool = properties.memoryPoolsSupported != 0};
}

std::shared_ptr<Gpu> open_gpu(int index, Precision precision, GpuOptions options) {
  const Card card = describe_gpu(index);
  options.uses_memory_pool = options.uses_memory_pool && card.has_memory_pool;
  use_gpu(index);
  // Closing a GPU waits for its work, so one that has hung is left for the process's end.
  const auto close = [](Gpu* opened) {
    if (!opened->stream().is_broken()) delete opened;
  };
  std::shared_ptr<Gpu> gpu(new NvidiaGpu(index, card, precision, options), close);
  // Otherwise a broken installation would quietly leave every layer to our own slow kernel.
  const ConvProblem plain{.input = {1, 16, 16, 16},
                          .weights = {16, 16, 3, 3},
                          .output = {1, 16, 16, 16},
                          .strides = {1, 1},
                          .dilations = {1, 1},
                          .pads = {1, 1},
                          .input_alignment = 16,
                          .output_alignment = 16};
  if (!gpu->plan(plain, INT64_MAX)) {
    fail(Code::Unavailable,
         "cuDNN has no engine even for a plain convolution on the {}; check that all its "
         "sub-libraries are installed, in one version",
         card.name);
  }
  return gpu;
}

}  // namespace convserve::cuda
