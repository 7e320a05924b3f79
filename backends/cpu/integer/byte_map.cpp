#include "backends/cpu/integer/kernels.h"
#include "backends/cpu/integer/real_steps.h"
#include "backends/cpu/loop_nest.h"

namespace convserve::cpu {
namespace {

const Quantization* input_quantization(const Op& op, size_t input) {
  if (const auto* dequantize = std::get_if<Dequantize>(&op)) return &dequantize->quantization;
  return op.encodings ? op.encodings->input(input) : nullptr;
}

const Quantization* output_quantization(const Op& op) {
  if (const auto* quantize = std::get_if<Quantize>(&op)) return &quantize->quantization;
  return op.encodings && op.encodings->output ? &*op.encodings->output : nullptr;
}

// A run of the loop stands for a pixel, and its elements for channels.
class ByteMapKernel : public Kernel {
 public:
  ByteMapKernel(const KernelRequest& request, const IntegerMicrokernels& simd)
      : name_(name_of(request.op)),
        simd_(simd),
        loop_(broadcast_loop(request)),
        output_(output_quantization(request.op), loop_.run_strides()[0]),
        steps_(simd) {
    const auto input = [&](size_t i) {
      return describe_elements(input_quantization(request.op, i), loop_.run_strides()[i + 1],
                               loop_.inner_strides()[i + 1]);
    };
    first_ = input(0);
    sizes_[0] = size_of(request.output.dtype);
    for (size_t i = 0; i < request.inputs.size(); ++i)
      sizes_[i + 1] = size_of(request.input(i).dtype);
    if (const auto* op = std::get_if<Unary>(&request.op)) steps_.add(*op);
    if (const auto* op = std::get_if<Binary>(&request.op)) steps_.add(op->kind, 1, input(1));
    if (is_any_of<ScaleShift>(request.op)) {
      steps_.add(BinaryKind::Mul, 1, input(1));
      steps_.add(BinaryKind::Add, 2, input(2));
    }
  }

  std::string name() const override { return "simd:" + name_; }

  void run(const KernelArguments& arguments) const override {
    loop_.for_each_run(
        arguments.team, [&](const LoopNest::Offsets& offsets, int64_t count, int64_t runs) {
          const int64_t most = loop_.inner_strides()[0] == 1 ? kFloatsAtOnce : 1;
          const int64_t pair = 2 * simd_.lanes;
          const int64_t pitch = ceil_divide(std::min(count, most), pair) * pair;
          const int64_t together = kFloatsAtOnce / pitch;
          for (int64_t row = 0; row < runs; row += together) {
            for (int64_t first = 0; first < count; first += most) {
              LoopNest::Offsets at = offsets;
              for (size_t i = 0; i < at.size(); ++i) {
                at[i] += (row * loop_.run_strides()[i]) + (first * loop_.inner_strides()[i]);
              }
              compute(arguments, at,
                      {counted_pixels(), std::min(together, runs - row), 0,
                       std::min(most, count - first)},
                      pitch);
            }
          }
        });
  }

 private:
  void compute(const KernelArguments& arguments, const LoopNest::Offsets& at, const Patch& patch,
               int64_t pitch) const {
    alignas(kCacheLine) thread_local std::array<float, kFloatsAtOnce> values{};
    std::array<const std::byte*, 3> inputs{};
    for (size_t i = 0; i < inputs.size() && sizes_[i + 1] > 0; ++i) {
      inputs[i] = arguments.inputs[i] + (at[i + 1] * sizes_[i + 1]);
    }
    Elements first = first_;
    first.data = inputs[0];
    simd_.read(first, patch, {values.data(), pitch});
    steps_.apply(inputs, patch, {values.data(), pitch});
    simd_.write({values.data(), pitch}, output_.at(arguments.output + (at[0] * sizes_[0])), patch);
  }

  std::string name_;
  const IntegerMicrokernels& simd_;
  LoopNest loop_;
  // Of an element of each tensor in the loop, or zero past the last.
  LoopNest::Offsets sizes_{};
  Elements first_{};
  EncodedOutput output_;
  RealSteps steps_;
};

class LookupKernel : public Kernel {
 public:
  LookupKernel(const Lookup& op, LoopNest loop, const IntegerMicrokernels& simd)
      : table_(op.table), loop_(std::move(loop)), simd_(simd) {}

  std::string name() const override { return "simd:Lookup"; }

  void run(const KernelArguments& arguments) const override {
    const LoopNest::Offsets& steps = loop_.inner_strides();
    const LoopNest::Offsets& pitches = loop_.run_strides();
    loop_.for_each_run(arguments.team, [&](const LoopNest::Offsets& offsets, int64_t count,
                                           int64_t runs) {
      const int64_t together = steps[0] == 1 && steps[1] == 1 ? kFloatsAtOnce : 1;
      for (int64_t run = 0; run < runs; run += together) {
        const uint8_t* const from = bytes(arguments.inputs[0]) + offsets[1] + (run * pitches[1]);
        uint8_t* const to = bytes(arguments.output) + offsets[0] + (run * pitches[0]);
        if (together > 1) {
          simd_.look_up(table_->data(), {from, pitches[1]}, {to, pitches[0]},
                        {counted_pixels(), std::min(together, runs - run), 0, count});
        } else {
          for (int64_t i = 0; i < count; ++i) to[i * steps[0]] = (*table_)[from[i * steps[1]]];
        }
      }
    });
  }

 private:
  std::shared_ptr<const ByteTable> table_;
  LoopNest loop_;
  const IntegerMicrokernels& simd_;
};

}  // namespace

std::unique_ptr<Kernel> compile_byte_map(const KernelRequest& request,
                                         const IntegerMicrokernels& simd) {
  if (const auto* op = std::get_if<Lookup>(&request.op)) {
    return std::make_unique<LookupKernel>(*op, broadcast_loop(request), simd);
  }
  return std::make_unique<ByteMapKernel>(request, simd);
}

}  // namespace convserve::cpu
