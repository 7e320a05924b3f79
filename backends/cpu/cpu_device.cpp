#include "backends/cpu/cpu_device.h"

#include <algorithm>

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

class CpuDevice : public Device {
 public:
  CpuDevice(std::string name, const HostThreads& threads, int64_t memory_limit)
      : Device(std::move(name), memory_limit, allocate_host_pages),
        threads_(threads.count),
        context_(weights()),
        stream_(threads) {}

  Stream& stream() override { return stream_; }

  Speed speed() const override {
    const Speed one_thread;
    return {one_thread.multiply_adds_per_second * threads_, one_thread.bytes_per_second * threads_};
  }

  int64_t band_bytes() const override { return threads_ * Device::band_bytes(); }

  Arrangement arrange(const KernelRequest& request) const override {
    return std::visit(
        [&](const auto& op) {
          if constexpr (requires { cpu::arrange(op, request); }) return cpu::arrange(op, request);
          return any_strides(request);
        },
        request.op);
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

  int threads_;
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
