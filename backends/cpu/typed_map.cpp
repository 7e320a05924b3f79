#include <cmath>

#include "backends/cpu/kernels.h"
#include "backends/cpu/loop_nest.h"

namespace convserve::cpu {
namespace {

template <class Function, class Out, class... In>
class TypedMapKernel : public Kernel {
 public:
  TypedMapKernel(const KernelRequest& request, Function function)
      : name_(name_of(request.op)), loop_(broadcast_loop(request)), function_(function) {}

  std::string name() const override { return "loop:" + name_; }

  void run(const KernelArguments& arguments) const override {
    loop_.for_each_run(arguments.team, [&](LoopNest::Offsets first, int64_t count, int64_t runs) {
      for (; runs > 0; --runs) {
        map_run(arguments, first, count, std::index_sequence_for<In...>());
        for (size_t i = 0; i < first.size(); ++i) first[i] += loop_.run_strides()[i];
      }
    });
  }

 private:
  template <size_t... kInput>
  void map_run(const KernelArguments& arguments, LoopNest::Offsets first, int64_t count,
               std::index_sequence<kInput...> /*inputs*/) const {
    const LoopNest::Offsets steps = loop_.inner_strides();
    Out* const output = reinterpret_cast<Out*>(arguments.output) + first[0];
    const std::tuple inputs{reinterpret_cast<const In*>(arguments.inputs[kInput]) +
                            first[kInput + 1]...};
    for (int64_t i = 0; i < count; ++i) {
      output[i * steps[0]] =
          static_cast<Out>(function_(std::get<kInput>(inputs)[i * steps[kInput + 1]]...));
    }
  }

  std::string name_;
  LoopNest loop_;
  Function function_;
};

template <class Out, class... In, class Function>
KernelPointer typed_map(const KernelRequest& request, Function function) {
  return std::make_unique<TypedMapKernel<Function, Out, In...>>(request, function);
}

template <class Element>
KernelPointer select(const KernelRequest& request) {
  return typed_map<Element, uint8_t, Element, Element>(
      request, [](uint8_t condition, Element a, Element b) { return condition != 0 ? a : b; });
}

KernelPointer on_integers(Binary::Kind kind, const KernelRequest& request) {
  // Without a sign, so that they wrap.
  const auto arithmetic = [&](auto function) {
    return typed_map<uint64_t, uint64_t, uint64_t>(request, function);
  };
  const auto comparison = [&](auto function) {
    return typed_map<uint8_t, int64_t, int64_t>(request, function);
  };
  using enum Binary::Kind;
  switch (kind) {
    case Add: return arithmetic(std::plus{});
    case Sub: return arithmetic(std::minus{});
    case Mul: return arithmetic(std::multiplies{});
    case Equal: return comparison(std::equal_to{});
    case Less: return comparison(std::less{});
    case Greater: return comparison(std::greater{});
    default: return nullptr;
  }
}

KernelPointer on_booleans(Binary::Kind kind, const KernelRequest& request) {
  if (kind == Binary::Kind::And) {
    return typed_map<uint8_t, uint8_t, uint8_t>(request, std::logical_and{});
  }
  if (kind != Binary::Kind::Or) return nullptr;
  return typed_map<uint8_t, uint8_t, uint8_t>(request, std::logical_or{});
}

KernelPointer cast(DType from, DType to, const KernelRequest& request) {
  const auto is_set = [](auto x) { return x != 0; };
  if (to == DType::Bool && from == DType::Float32)
    return typed_map<uint8_t, float>(request, is_set);
  if (to != DType::Int64) return nullptr;
  if (from == DType::Bool) return typed_map<int64_t, uint8_t>(request, is_set);
  if (from == DType::Int32) return typed_map<int64_t, int32_t>(request, std::identity{});
  if (from != DType::Float32) return nullptr;
  return typed_map<int64_t, float>(request, [](float x) {
    return std::abs(x) < 0x1p62F ? static_cast<int64_t>(x) : load_integer(DType::Float32, &x);
  });
}

}  // namespace

KernelPointer compile_typed_map(const KernelRequest& request) {
  const Op& op = request.op;
  if (op.encodings || !is_any_of<Where, Unary, Binary, Cast>(op)) return nullptr;
  const DType first = request.input(0).dtype;
  if (const auto* conversion = std::get_if<Cast>(&op)) return cast(first, conversion->to, request);
  if (const auto* binary = std::get_if<Binary>(&op)) {
    if (first == DType::Bool) return on_booleans(binary->kind, request);
    return first == DType::Int64 ? on_integers(binary->kind, request) : nullptr;
  }
  if (first != DType::Bool) return nullptr;
  if (const auto* unary = std::get_if<Unary>(&op)) {
    if (unary->kind != Unary::Kind::Not) return nullptr;
    return typed_map<uint8_t, uint8_t>(request, std::logical_not{});
  }
  switch (size_of(request.output.dtype)) {
    case 1: return select<uint8_t>(request);
    case 4: return select<uint32_t>(request);
    case 8: return select<uint64_t>(request);
    default: return nullptr;
  }
}

}  // namespace convserve::cpu
