#pragma once

#include "backends/cuda/gpu.h"
#include "tests/support/models.h"
#include "tests/support/nvidia/simulated_cuda.h"

namespace convserve::test {

// SimulatedCuda's number for the library's GPU, since it has no GPU 0.
constexpr int simulated_index(int index) { return index + 1; }

// GPUs with the back end's own streams and memory, on a SimulatedCuda.
class SimulatedLibrary : public cuda::Library {
 public:
  explicit SimulatedLibrary(unsigned seed = 0) : cuda_(seed) {}

  int count_gpus() const override { return count; }
  int64_t free_bytes(int /*index*/) const override { return 1 << 30; }
  cuda::Card describe(int /*index*/) const override { return card; }
  std::shared_ptr<cuda::Gpu> open(int index, cuda::Precision precision,
                                  const cuda::GpuOptions& options) const override;
  bool connect(int index, int peer) const override;

  void check(const cuda::ConvProblem& /*problem*/) const override {}
  std::unique_ptr<cuda::ConvPlan> plan_for(const std::string& /*description*/,
                                           cuda::Precision /*precision*/,
                                           const cuda::ConvProblem& /*problem*/,
                                           int64_t /*most_workspace*/) const override {
    return nullptr;
  }

  int count = 2;
  cuda::Card card{"simulated GPU", 9, 0};
  int64_t relay_bytes = 1 << 16;
  // If not, copies stay as they were when a GPU is told to stage them.
  bool can_stage = true;

 private:
  SimulatedCuda cuda_;
};

// A model whose shards need halos.
ModelText two_layers(int64_t height = 40);

}  // namespace convserve::test
