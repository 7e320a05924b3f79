#include <cmath>

#include "backends/cpu/kernels.h"
#include "backends/cpu/loop_nest.h"
#include "backends/cpu/onednn.h"
#include "backends/cpu/simd/microkernels.h"
#include "backends/cpu/vectorized.h"

namespace convserve::cpu {
namespace {

// The output may be the first input, so nothing here may assume that they differ.
template <class Out, class In, size_t kInputs, class Function>
class MapKernel : public Kernel {
 public:
  MapKernel(std::string_view name, LoopNest loop, Function function)
      : name_(name), loop_(std::move(loop)), function_(function) {}

  std::string name() const override { return "simd:" + name_; }

  void run(const KernelArguments& arguments) const override {
    loop_.for_each_run(
        arguments.team, [&](const LoopNest::Offsets& offsets, int64_t count, int64_t runs) {
          std::array<const In*, 3> inputs{};
          for (size_t i = 0; i < inputs.size(); ++i) {
            const size_t input = std::min(i, kInputs - 1);
            inputs[i] = reinterpret_cast<const In*>(arguments.inputs[input]) + offsets[input + 1];
          }
          map_runs(reinterpret_cast<Out*>(arguments.output) + offsets[0], inputs[0], inputs[1],
                   inputs[2], count, runs);
        });
  }

 private:
  static constexpr int64_t kBlock = 8;

  Out apply(const In* a, const In* b, const In* c) const {
    if constexpr (kInputs == 1) return function_(*a);
    if constexpr (kInputs == 2) return function_(*a, *b);
    if constexpr (kInputs == 3) return function_(*a, *b, *c);
  }

  CONVSERVE_VECTORIZED void map_runs(Out* out, const In* a, const In* b, const In* c, int64_t count,
                                     int64_t runs) const {
    const LoopNest::Offsets steps = loop_.inner_strides();
    const auto [out_pitch, a_pitch, b_pitch, c_pitch] = loop_.run_strides();
    const auto is_one = [](int64_t step) { return step == 1; };
    const bool are_contiguous = std::all_of(steps.begin(), steps.begin() + 1 + kInputs, is_one);
    if (count % kBlock == 0 && are_contiguous) {
      for (; runs > 0; --runs, out += out_pitch, a += a_pitch, b += b_pitch, c += c_pitch) {
        int64_t first = 0;
        for (; first + (2 * kBlock) <= count; first += 2 * kBlock)
          map_block<2 * kBlock>(out + first, a + first, b + first, c + first);
        if (first < count) map_block<kBlock>(out + first, a + first, b + first, c + first);
      }
      return;
    }
    if (kInputs == 2 && count < kBlock && are_contiguous && out_pitch == count &&
        a_pitch == count && b_pitch == 0) {
      map_with_pattern(out, a, std::span(b, count), count * runs);
      return;
    }
    if (kInputs == 1 && count == 3 && steps[0] == 1 && out_pitch == 3 && a_pitch == 1) {
      map_three_planes(out, a, steps[1], runs);
      return;
    }
    for (int64_t i = 0; i < runs; ++i) {
      map_run(out + (i * out_pitch), a + (i * a_pitch), b + (i * b_pitch), c + (i * c_pitch), count,
              steps);
    }
  }

  // A pixel's channels are too few to pay for a loop that looks after a remainder.
  template <int64_t kCount>
  void map_block(Out* out, const In* a, const In* b, const In* c) const {
#pragma omp simd simdlen(kCount)
    for (int64_t i = 0; i < kCount; ++i) out[i] = apply(a + i, b + i, c + i);
  }

  // From an image's three planes to its pixels.
  void map_three_planes(Out* out, const In* planes, int64_t pitch, int64_t pixels) const {
#pragma omp simd
    for (int64_t i = 0; i < pixels; ++i) {
      const In* const red = planes + i;
      out[3 * i] = apply(red, red, red);
      out[(3 * i) + 1] = apply(red + pitch, red, red);
      out[(3 * i) + 2] = apply(red + (2 * pitch), red, red);
    }
  }

  // As when an image's three channels each have a mean.
  void map_with_pattern(Out* out, const In* a, std::span<const In> pattern, int64_t count) const {
    constexpr int64_t kRepeats = 32;
    std::array<In, kRepeats * kBlock> b;
    const int64_t length = std::min(kRepeats * std::ssize(pattern), count);
    for (int64_t i = 0; i < length; i += std::ssize(pattern)) std::ranges::copy(pattern, &b[i]);
    for (int64_t first = 0; first < count; first += length) {
      map_run(out + first, a + first, b.data(), b.data(), std::min(length, count - first),
              {1, 1, 1, 1});
    }
  }

  void map_run(Out* out, const In* a, const In* b, const In* c, int64_t count,
               const LoopNest::Offsets& steps) const {
    const auto [out_step, a_step, b_step, c_step] = steps;
    const auto others_step_by = [&](int64_t step) {
      return (kInputs < 2 || b_step == step) && (kInputs < 3 || c_step == step);
    };
    // NOLINTNEXTLINE(bugprone-branch-clone): the check does not look inside OpenMP loops.
    if (out_step == 1 && a_step == 1 && others_step_by(1)) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = apply(a + i, b + i, c + i);
    } else if (out_step == 1 && a_step == 1 && others_step_by(0)) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = apply(a + i, b, c);
    } else if (out_step == 1 && a_step == 0 && others_step_by(1)) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = apply(a, b + i, c + i);
    } else {
      for (int64_t i = 0; i < count; ++i) {
        out[i * out_step] = apply(a + (i * a_step), b + (i * b_step), c + (i * c_step));
      }
    }
  }

  std::string name_;
  LoopNest loop_;
  Function function_;
};

// The input and the output lie together along one axis, and may be the same.
class ActivationKernel : public Kernel {
 public:
  ActivationKernel(const Unary& op, LoopNest loop) : op_(op), loop_(std::move(loop)) {}

  std::string name() const override { return "simd:" + std::string(op_.name()); }

  void run(const KernelArguments& arguments) const override {
    const LateStep step{.unary = op_.kind, .alpha = op_.alpha, .beta = op_.beta};
    const LoopNest::Offsets& pitches = loop_.run_strides();
    loop_.for_each_run(
        arguments.team, [&](const LoopNest::Offsets& offsets, int64_t count, int64_t runs) {
          for (int64_t i = 0; i < runs; ++i) {
            simd_.activate(step, floats(arguments.inputs[0]) + offsets[1] + (i * pitches[1]),
                           floats(arguments.output) + offsets[0] + (i * pitches[0]), count);
          }
        });
  }

 private:
  const Microkernels& simd_ = best_microkernels();
  Unary op_;
  LoopNest loop_;
};

template <size_t kInputs, class Out = float, class In = float, class Function>
KernelPointer map(const KernelRequest& request, Function function) {
  const std::string_view name = is_any_of<Identity>(request.op) ? "Copy" : name_of(request.op);
  return std::make_unique<MapKernel<Out, In, kInputs, Function>>(name, broadcast_loop(request),
                                                                 function);
}

template <class Out, class In>
KernelPointer convert(const KernelRequest& request) {
  return map<1, Out, In>(request, [](In x) { return static_cast<Out>(x); });
}

}  // namespace

KernelPointer compile(const Identity& /*op*/, const KernelRequest& request, Context& /*context*/) {
  if (size_of(request.output.dtype) == kFloatBytes) {
    if (KernelPointer kernel = compile_transposition(broadcast_loop(request))) return kernel;
  }
  switch (size_of(request.output.dtype)) {
    case 1: return convert<uint8_t, uint8_t>(request);
    case 2: return convert<uint16_t, uint16_t>(request);
    case 4: return convert<uint32_t, uint32_t>(request);
    default: return convert<uint64_t, uint64_t>(request);
  }
}

KernelPointer compile(const Cast& op, const KernelRequest& request, Context& /*context*/) {
  const DType from = request.input(0).dtype;
  if (op.to == DType::Float16 && from == DType::Float32) return convert<Half, float>(request);
  if (is_byte(op.to) && from == DType::Float32) {
    // It wraps as a 64-bit integer would. From 2^31 on, a float's lowest byte is zero.
    return map<1, uint8_t>(request, [](float x) {
      const auto whole = static_cast<int32_t>(std::abs(x) < 0x1p31F ? x : 0);
      return static_cast<uint8_t>(x >= 0x1p63F ? -1 : whole);
    });
  }
  if (op.to != DType::Float32) return nullptr;
  if (from == DType::Float16) return convert<float, Half>(request);
  if (from == DType::UInt8) return convert<float, uint8_t>(request);
  if (from == DType::Int8) return convert<float, int8_t>(request);
  if (from == DType::UInt16) return convert<float, uint16_t>(request);
  if (from == DType::Int32) return convert<float, int32_t>(request);
  if (from == DType::Int64) return convert<float, int64_t>(request);
  if (from == DType::Bool) {
    return map<1, float, uint8_t>(request, [](uint8_t x) { return x != 0 ? 1.0F : 0.0F; });
  }
  return nullptr;
}

KernelPointer compile(const Unary& op, const KernelRequest& request, Context& context) {
  const int64_t count = element_count(request.output.shape());
  if (is_activation(op.kind)) {
    return std::make_unique<ActivationKernel>(op, broadcast_loop(request));
  }
  if (const std::optional<Eltwise> eltwise = as_eltwise(op)) {
    const Descriptor flat = describe_row_major({count});
    const dnnl::eltwise_forward::primitive_desc description(
        context.engine, dnnl::prop_kind::forward_inference, eltwise->algorithm, flat, flat,
        eltwise->alpha, eltwise->beta, base_attributes());
    return std::make_unique<Primitive>(context, description,
                                       std::vector<Primitive::Binding>{{DNNL_ARG_SRC, flat, 0}});
  }
  using enum Unary::Kind;
  switch (op.kind) {
    // oneDNN's exponential stops at the largest float instead of reaching infinity.
    case Exp: return map<1>(request, [](float x) { return std::exp(x); });
    case Erf: return map<1>(request, [](float x) { return std::erf(x); });
    case Reciprocal: return map<1>(request, [](float x) { return 1 / x; });
    case Floor: return map<1>(request, [](float x) { return std::floor(x); });
    case Ceil: return map<1>(request, [](float x) { return std::ceil(x); });
    case Sin: return map<1>(request, [](float x) { return std::sin(x); });
    case Cos: return map<1>(request, [](float x) { return std::cos(x); });
    case Atan: return map<1>(request, [](float x) { return std::atan(x); });
    default: return nullptr;
  }
}

KernelPointer compile(const Binary& op, const KernelRequest& request, Context& /*context*/) {
  using enum Binary::Kind;
  switch (op.kind) {
    case Add: return map<2>(request, std::plus{});
    case Sub: return map<2>(request, std::minus{});
    case Mul: return map<2>(request, std::multiplies{});
    case Div: return map<2>(request, std::divides{});
    case Pow:
      return map<2>(request, [](float a, float b) { return b == 2 ? a * a : std::pow(a, b); });
    case Min:
      return map<2>(request, [](float a, float b) { return a < b || std::isnan(a) ? a : b; });
    case Max:
      return map<2>(request, [](float a, float b) { return a > b || std::isnan(a) ? a : b; });
    case PRelu: return map<2>(request, [](float x, float slope) { return x < 0 ? x * slope : x; });
    case Equal: return map<2, uint8_t>(request, std::equal_to{});
    case Less: return map<2, uint8_t>(request, std::less{});
    case Greater: return map<2, uint8_t>(request, std::greater{});
    case LessOrEqual: return map<2, uint8_t>(request, std::less_equal{});
    case GreaterOrEqual: return map<2, uint8_t>(request, std::greater_equal{});
    default: return nullptr;
  }
}

KernelPointer compile(const ScaleShift& /*op*/, const KernelRequest& request,
                      Context& /*context*/) {
  return map<3>(request, [](float x, float scale, float shift) { return (x * scale) + shift; });
}

}  // namespace convserve::cpu
