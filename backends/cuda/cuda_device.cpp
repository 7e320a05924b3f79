#include "backends/cuda/cuda_device.h"

#include <algorithm>
#include <array>

#include "backends/arrange.h"
#include "backends/cuda/channels_first.h"
#include "backends/cuda/kernels.h"
#include "backends/view_copies.h"
#include "base/error.h"

namespace convserve::cuda {
namespace {

// cuDNN's engines without tensor cores work in NCHW, and would transpose anything else.
Layout layout_for(Precision precision) {
  return precision == Precision::Fp32 ? Layout::ChannelsFirst : Layout::ChannelsLast;
}

DeviceTraits traits_for(Precision precision, int64_t pinned_bytes) {
  // In the order of Precision.
  constexpr std::array kTolerances = {5e-5, 1e-2, 1e-2, 5e-2};
  constexpr std::array kDtypes = {DType::Float32, DType::Float32, DType::Float16, DType::BFloat16};
  return {.speed = {.multiply_adds_per_second = 5e12, .bytes_per_second = 5e11},
          .band_bytes = std::clamp<int64_t>(pinned_bytes / 2, 1, int64_t{256} << 20),
          // For all tensors together, which keeps each below cuDNN's limit of 2^31 elements.
          .whole_run_bytes = int64_t{4} << 30,
          .whole_transfer_bytes = pinned_bytes,
          .runs_at_once = 2,
          .shares_host_memory = false,
          .convolution_dtype = kDtypes[std::to_underlying(precision)],
          .tolerance = kTolerances[std::to_underlying(precision)]};
}

class CudaDevice : public Device {
 public:
  // The allocator holds the GPU, so that it outlives the base class's idle memory.
  CudaDevice(std::string name, const std::shared_ptr<Gpu>& gpu, Precision precision,
             int64_t memory_limit, const Tuning& tuning)
      : Device(
            std::move(name), memory_limit, [gpu](int64_t bytes) { return gpu->allocate(bytes); },
            traits_for(precision, tuning.pinned_bytes)),
        engines_(*gpu, tuning.fusion, tuning.heuristic,
                 tuning.most_workspace.value_or(std::min(memory_limit / 16, int64_t{1} << 30))),
        context_{*gpu, weights(), engines_, traits().convolution_dtype,
                 tuning.layout.value_or(layout_for(precision))} {}

  Stream& stream() override { return context_.gpu.stream(); }

  void release_idle_memory() override {
    Device::release_idle_memory();
    if (!stream().is_broken()) context_.gpu.trim_memory_pool();
  }

  Arrangement arrange(const KernelRequest& request) const override {
    return context_.layout == Layout::ChannelsLast ? arrange_channels_last(request)
                                                   : arrange_channels_first(request);
  }

  std::unique_ptr<Kernel> compile(const KernelRequest& request) override {
    if (is_plain_copy(request.op)) return compile_copy(request, context_);
    return std::visit(
        [&](const auto& op) -> std::unique_ptr<Kernel> {
          if constexpr (requires { cuda::compile(op, request, context_); }) {
            return cuda::compile(op, request, context_);
          }
          fail(Code::Internal, "{} is not resolved", name_of(request.op));
        },
        request.op);
  }

 private:
  void write(std::byte* target, std::span<const std::byte> bytes) override {
    context_.gpu.write(target, bytes);
  }

  ConvEngines engines_;
  Context context_;
};

}  // namespace

std::unique_ptr<Device> make_device(std::string name, const std::shared_ptr<Gpu>& gpu,
                                    Precision precision, int64_t memory_limit,
                                    const Tuning& tuning) {
  return std::make_unique<CudaDevice>(std::move(name), gpu, precision, memory_limit, tuning);
}

}  // namespace convserve::cuda
