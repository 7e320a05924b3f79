#include "tests/support/nvidia/simulated_library.h"

#include "backends/cuda/nvidia/launch.h"
#include "backends/cuda/nvidia/nvidia_stream.h"
#include "tests/support/host_gpu.h"

namespace convserve {

cudaError_t cuda::launch_functor(const Functor& functor, cudaStream_t stream) {
  return test::SimulatedCuda::launch(stream, [functor] { run_on_host(functor); });
}

namespace test {
namespace {

class QueuedConvolution : public cuda::ConvPlan {
 public:
  QueuedConvolution(std::shared_ptr<cuda::ConvPlan> plan, cudaStream_t stream)
      : plan_(std::move(plan)), stream_(stream) {}

  std::string name() const override { return plan_->name(); }
  int64_t workspace_bytes() const override { return plan_->workspace_bytes(); }

  void run(const cuda::ConvArguments& arguments) override {
    cuda::check(SimulatedCuda::launch(stream_, [=, plan = plan_] { plan->run(arguments); }), "run");
  }

 private:
  std::shared_ptr<cuda::ConvPlan> plan_;
  cudaStream_t stream_;
};

// The host's loops stand in for cuDNN and cuBLAS.
class SimulatedGpu : public cuda::Gpu {
 public:
  SimulatedGpu(int index, const cuda::GpuOptions& options, const SimulatedLibrary& library)
      : can_stage_(library.can_stage), stream_(index, options, library.relay_bytes) {}

  Stream& stream() override { return stream_; }
  int32_t* fault() override { return stream_.fault(); }
  Buffer allocate(int64_t bytes) override { return stream_.allocate(bytes); }
  void trim_memory_pool() override { stream_.trim_memory_pool(); }

  void stage_copies_with(int peer) override {
    if (can_stage_) stream_.stage_copies_with(simulated_index(peer));
  }

  void write(std::byte* target, std::span<const std::byte> bytes) override {
    stream_.write(target, bytes);
  }

  std::unique_ptr<cuda::ConvPlan> plan(const cuda::ConvProblem& problem, int64_t most) override {
    std::unique_ptr<cuda::ConvPlan> loop = loops_->plan(problem, most);
    if (!loop) return nullptr;
    return std::make_unique<QueuedConvolution>(std::move(loop), stream_.compute_stream());
  }

  void launch(const cuda::Functor& functor) override {
    cuda::check(cuda::launch_functor(functor, stream_.compute_stream()), "launch");
  }

  void multiply(const cuda::MatrixProduct& product) override {
    const auto loop = [this, product] { loops_->multiply(product); };
    cuda::check(SimulatedCuda::launch(stream_.compute_stream(), loop), "multiply");
  }

 private:
  std::shared_ptr<cuda::Gpu> loops_ = make_host_gpu(true);
  bool can_stage_;
  cuda::NvidiaStream stream_;
};

}  // namespace

std::shared_ptr<cuda::Gpu> SimulatedLibrary::open(int index, cuda::Precision /*precision*/,
                                                  const cuda::GpuOptions& options) const {
  cuda::use_gpu(simulated_index(index));
  return std::make_shared<SimulatedGpu>(simulated_index(index), options, *this);
}

bool SimulatedLibrary::connect(int index, int peer) const {
  return cuda::enable_peer_access(simulated_index(index), simulated_index(peer));
}

ModelText two_layers(int64_t height) {
  return {"a = Conv<pads=[1,1,1,1]>(x, w) r = Relu(a) y = Conv<pads=[1,1,1,1]>(r, w)",
          {{"x", noise({1, 2, height, 12})}},
          {{"w", noise({2, 2, 3, 3})}}};
}

}  // namespace test
}  // namespace convserve
