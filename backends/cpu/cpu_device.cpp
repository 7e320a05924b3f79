#include "backends/cpu/cpu_device.h"

#include <oneapi/dnnl/dnnl_threadpool.h>

#include <algorithm>

#include "backends/arrange.h"
#include "backends/cpu/conv/choose_kernel.h"
#include "backends/cpu/integer/kernels.h"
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

bool converts_bytes(const Op& op) {
  return is_any_of<Quantize, Dequantize, Lookup>(op) ||
         (op.encodings && is_any_of<Unary, Binary, ScaleShift>(op));
}

// Whether the kernels of kernels.h take its types.
bool has_kernel_types(const KernelRequest& request) {
  const Op& op = request.op;
  if (is_any_of<Identity, Cast, Gather, GatherElements, Recurrence>(op) || reads_float32(request))
    return true;
  return request.input(0).dtype == DType::UInt8 &&
         (only_moves(op) || is_any_of<Pool, Resize, Reduce>(op));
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
  traits.computes_on_bytes = layers != Layers::OneDnn;
  if (layers == Layers::Fastest) {
    const Microkernels& simd = best_microkernels();
    traits.tile_rows = kTileSide;
    traits.cores = {threads, core_cache_bytes(), simd.most_vectors * simd.lanes,
                    simd.lanes > 8 ? 2.5 : 1};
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
        layers_(layers),
        executors_(std::move(executors)),
        context_(weights(), executors_->widest().threads),
        machine_(describe_machine(context_.threads, memory_limit, weights())),
        stream_(*executors_) {
    context_.rounds_to_bfloat16 = layers == Layers::BFloat16;
  }

  Stream& stream() override { return stream_; }
  Executors* executors() override { return executors_.get(); }

  Arrangement arrange(const KernelRequest& request) const override {
    return arrange_channels_last(request);
  }

  bool takes_strides(const KernelRequest& request) const override {
    if (is_any_of<Identity>(request.op)) return true;
    if (has_empty_input(request)) return false;
    if (converts_bytes(request.op)) return has_channels_together(request);
    if (is_integer_layer(request.op)) return has_integer_layer(request, machine_);
    if (!has_kernel_types(request)) return false;
    if (is_any_of<Pool, Resize, Pad, Binary, ScaleShift>(request.op)) {
      return has_channels_together(request);
    }
    if (const auto* unary = std::get_if<Unary>(&request.op)) {
      return is_activation(unary->kind) && has_channels_together(request) &&
             request.output.region[1].size() > 1;
    }
    return prefers_own_layer(request) && has_conv_kernel(request, machine_);
  }

  // What has no kernel here, such as integer division, runs on the reference's, by that name.
  std::unique_ptr<Kernel> compile(const KernelRequest& request) override {
    std::unique_ptr<Kernel> kernel = has_empty_input(request) ? nullptr : compile_fast(request);
    return kernel ? std::move(kernel) : reference::compile(request);
  }

 private:
  static bool is_integer_layer(const Op& op) { return op.encodings && epilogue_of(op) != nullptr; }

  // A depthwise layer waits for memory and not for arithmetic, so bf16 has nothing for it.
  bool prefers_own_layer(const KernelRequest& request) const {
    const auto* conv = std::get_if<Conv>(&request.op);
    const bool is_depthwise = conv != nullptr && conv->group > 1 && request.input(1).whole[1] == 1;
    return layers_ == Layers::Fastest || (layers_ == Layers::BFloat16 && is_depthwise);
  }

  std::unique_ptr<Kernel> compile_fast(const KernelRequest& request) {
    if (converts_bytes(request.op)) return compile_byte_map(request, machine_.integers);
    if (is_integer_layer(request.op)) return choose_integer_layer(request, machine_);
    if (auto kernel = compile_typed_map(request)) return kernel;
    if (!has_kernel_types(request)) return nullptr;
    if (auto layer = prefers_own_layer(request) ? choose_conv_kernel(request, machine_) : nullptr)
      return layer;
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

  Layers layers_;
  std::unique_ptr<Executors> executors_;
  Context context_;
  Machine machine_;
  HostStream stream_;
};

}  // namespace

std::unique_ptr<Device> make_device(std::string name, const HostThreads& threads,
                                    int64_t memory_limit, Layers layers) {
  return std::make_unique<CpuDevice>(std::move(name), std::make_unique<Executors>(threads),
                                     memory_limit, layers);
}

bool has_bfloat16() {
  constexpr auto kNeeded = std::to_underlying(dnnl::cpu_isa::avx512_core_bf16);
  return (std::to_underlying(dnnl::get_effective_cpu_isa()) & kNeeded) == kNeeded;
}

std::string library_version() {
  const dnnl::version_t* version = dnnl::version();
  return text("oneDNN {}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace convserve::cpu
