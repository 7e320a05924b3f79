#include "backends/cpu/cpu_device.h"

#include <oneapi/dnnl/dnnl_threadpool.h>

#include <algorithm>

#include "backends/arrange.h"
#include "backends/cpu/conv/choose_kernel.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/onednn.h"
#include "backends/host_stream.h"
#include "backends/reference/reference.h"
#include "base/error.h"

namespace convserve::cpu {
namespace {

bool reads_float32(const KernelRequest& request) {
  return std::ranges::all_of(request.inputs, [](const Operand& input) {
    return !input.is_present || input.view.dtype == DType::Float32;
  });
}

bool has_empty_input(const KernelRequest& request) {
  return std::ranges::any_of(request.inputs, [](const Operand& input) {
    return input.is_present && element_count(input.view.shape()) == 0;
  });
}

// In every image that it reads or writes.
bool has_channels_together(const KernelRequest& request) {
  const auto are_together = [&](const View& view) {
    return view.rank() > 2 && view.strides[1] == 1 && view.whole[1] == request.output.whole[1];
  };
  return are_together(request.output) &&
         std::ranges::all_of(request.inputs, [&](const Operand& input) {
           return !input.is_present || input.view.rank() < 3 || input.constant != nullptr ||
                  are_together(input.view);
         });
}

DeviceTraits traits_for(const Executors& executors, Layers layers) {
  const int threads = executors.widest().threads;
  DeviceTraits traits;
  if (layers == Layers::Fastest) {
    const Microkernels& simd = best_microkernels();
    traits.tile_rows = kTileSide;
    traits.cores = {threads, core_cache_bytes(), simd.most_vectors * simd.lanes};
  }
  traits.speed.multiply_adds_per_second *= threads;
  traits.speed.bytes_per_second *= threads;
  traits.band_bytes *= threads;
  traits.runs_at_once = executors.threads();
  return traits;
}

class CpuDevice : public Device {
 public:
  CpuDevice(std::string name, std::unique_ptr<Executors> executors, int64_t memory_limit,
            Layers layers)
      : Device(std::move(name), memory_limit, allocate_host_pages, traits_for(*executors, layers)),
        executors_(std::move(executors)),
        context_(weights(), executors_->widest().threads),
        stream_(*executors_) {
    if (layers == Layers::Fastest)
      machine_.emplace(describe_machine(context_.threads, memory_limit, weights()));
  }

  Stream& stream() override { return stream_; }
  Executors* executors() override { return executors_.get(); }

  Arrangement arrange(const KernelRequest& request) const override {
    return arrange_channels_last(request);
  }

  bool takes_strides(const KernelRequest& request) const override {
    if (is_any_of<Identity>(request.op)) return true;
    if (has_empty_input(request) || !reads_float32(request)) return false;
    if (is_any_of<Pool, Resize, Pad, Binary, ScaleShift>(request.op)) {
      return has_channels_together(request);
    }
    if (const auto* unary = std::get_if<Unary>(&request.op)) {
      return best_microkernels().has_late_step(unary->kind) && has_channels_together(request) &&
             request.output.region[1].size() > 1;
    }
    return machine_ && has_conv_kernel(request, *machine_);
  }

  // What has no kernel here, such as integer arithmetic, runs on the reference's, by that name.
  std::unique_ptr<Kernel> compile(const KernelRequest& request) override {
    std::unique_ptr<Kernel> kernel = has_empty_input(request) ? nullptr : compile_fast(request);
    return kernel ? std::move(kernel) : reference::compile(request);
  }

 private:
  std::unique_ptr<Kernel> compile_fast(const KernelRequest& request) {
    if (!is_any_of<Identity, Cast>(request.op) && !reads_float32(request)) return nullptr;
    if (auto layer = machine_ ? choose_conv_kernel(request, *machine_) : nullptr) return layer;
    dnnl_threadpool_interop_set_max_concurrency(context_.threads);
    return std::visit(
        [&](const auto& op) -> std::unique_ptr<Kernel> {
          if constexpr (requires { cpu::compile(op, request, context_); }) {
            return cpu::compile(op, request, context_);
          }
          return nullptr;
        },
        request.op);
  }

  std::unique_ptr<Executors> executors_;
  Context context_;
  // None if only oneDNN's layers are to be used.
  std::optional<Machine> machine_;
  HostStream stream_;
};

}  // namespace

std::unique_ptr<Device> make_device(std::string name, const HostThreads& threads,
                                    int64_t memory_limit, Layers layers) {
  return std::make_unique<CpuDevice>(std::move(name), std::make_unique<Executors>(threads),
                                     memory_limit, layers);
}

std::string library_version() {
  const dnnl::version_t* version = dnnl::version();
  return text("oneDNN {}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace convserve::cpu
