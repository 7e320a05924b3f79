#include "backends/cpu/cpu_device.h"

#include <algorithm>

#include "backends/arrange.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/onednn.h"
#include "backends/reference/reference.h"
#include "graph/error.h"

namespace convserve::cpu {
namespace {

bool is_all_float32(const KernelRequest& request) {
  const bool is_partial_result =
      is_any_of<Reduce, Moments>(request.op) && request.output.dtype == DType::Float64;
  return (request.output.dtype == DType::Float32 || is_partial_result) &&
         std::ranges::all_of(request.inputs, [](const Operand& input) {
           return !input.is_present || input.view.dtype == DType::Float32;
         });
}

bool has_empty_input(const KernelRequest& request) {
  return std::ranges::any_of(request.inputs, [](const Operand& input) {
    return input.is_present && element_count(input.view.shape()) == 0;
  });
}

DeviceTraits traits_for(int threads) {
  DeviceTraits traits;
  traits.speed.multiply_adds_per_second *= threads;
  traits.speed.bytes_per_second *= threads;
  traits.band_bytes *= threads;
  return traits;
}

class CpuDevice : public Device {
 public:
  CpuDevice(std::string name, const HostThreads& threads, int64_t memory_limit)
      : Device(std::move(name), memory_limit, allocate_host_pages, traits_for(threads.count)),
        context_(weights()),
        stream_(threads) {}

  Stream& stream() override { return stream_; }

  Arrangement arrange(const KernelRequest& request) const override {
    return arrange_channels_last(request);
  }

  // What has no kernel here, such as integer arithmetic, runs on the reference's, by that name.
  std::unique_ptr<Kernel> compile(const KernelRequest& request) override {
    std::unique_ptr<Kernel> kernel = has_empty_input(request) ? nullptr : compile_own(request);
    return kernel ? std::move(kernel) : reference::compile(request);
  }

 private:
  std::unique_ptr<Kernel> compile_own(const KernelRequest& request) {
    if (!is_any_of<Identity, Cast>(request.op) && !is_all_float32(request)) return nullptr;
    return std::visit(
        [&](const auto& op) -> std::unique_ptr<Kernel> {
          if constexpr (requires { cpu::compile(op, request, context_); }) {
            return cpu::compile(op, request, context_);
          }
          return nullptr;
        },
        request.op);
  }

  Context context_;
  HostStream stream_;
};

}  // namespace

std::unique_ptr<Device> make_device(std::string name, const HostThreads& threads,
                                    int64_t memory_limit) {
  return std::make_unique<CpuDevice>(std::move(name), threads, memory_limit);
}

std::string library_version() {
  const dnnl::version_t* version = dnnl::version();
  return text("oneDNN {}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace convserve::cpu
