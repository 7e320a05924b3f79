#include <algorithm>

#include "backends/cuda/kernels.h"

namespace convserve::cuda {
namespace {

// Whether float32 holds every value that goes in, and is all the precision that comes out.
bool suits_floats(const KernelRequest& request) {
  return fits_float32(request.output.dtype) &&
         std::ranges::all_of(request.inputs, [](const Operand& input) {
           return fits_float32(input.view.dtype) || input.view.dtype == DType::UInt8;
         });
}

// `extend(chain, call)` adds the steps that follow the first input.
template <class Extend>
KernelPointer float_map(const KernelRequest& request, Context& context, Extend extend) {
  return make_kernel("cuda:map", request, [&gpu = context.gpu, extend](const Call& call) {
    MapChain chain(call.output(), call.input(0));
    extend(chain, call);
    gpu.launch(chain.functor());
  });
}

KernelPointer typed_map(const KernelRequest& request, Context& context,
                        const TypedMapFunctor& form) {
  return make_kernel("cuda:typed_map", request, [&gpu = context.gpu, form](const Call& call) {
    TypedMapFunctor functor = form;
    const Located output = call.output();
    functor.output = {output.elements};
    functor.fault = gpu.fault();
    std::array<Strides, 3> strides;
    std::vector<std::pair<const Strides*, Steps*>> walks = {
        {&output.view.strides, &functor.output.steps}};
    for (size_t i = 0; call.has(i); ++i) {
      const Located input = call.input(i).broadcast_to(output.view);
      functor.inputs[i] = {input.elements};
      strides[i] = input.view.strides;
      walks.emplace_back(&strides[i], &functor.inputs[i].steps);
    }
    functor.grid = make_grid(output.view.shape(), output.view.memory_order(), walks);
    gpu.launch(functor);
  });
}

}  // namespace

KernelPointer compile(const Unary& op, const KernelRequest& request, Context& context) {
  if (suits_floats(request)) {
    return float_map(request, context, [op](MapChain& chain, const Call&) { chain.then(op); });
  }
  return typed_map(
      request, context,
      {.form = TypedMapFunctor::Form::Unary, .unary = op.kind, .alpha = op.alpha, .beta = op.beta});
}

KernelPointer compile(const Binary& op, const KernelRequest& request, Context& context) {
  if (suits_floats(request)) {
    return float_map(request, context, [op](MapChain& chain, const Call& call) {
      chain.then(op.kind, call.input(1));
    });
  }
  return typed_map(request, context, {.form = TypedMapFunctor::Form::Binary, .binary = op.kind});
}

KernelPointer compile(const Where& /*op*/, const KernelRequest& request, Context& context) {
  return typed_map(request, context, {.form = TypedMapFunctor::Form::Where});
}

KernelPointer compile(const Cast& /*op*/, const KernelRequest& request, Context& context) {
  if (suits_floats(request)) return float_map(request, context, [](MapChain&, const Call&) {});
  return typed_map(request, context, {.form = TypedMapFunctor::Form::Cast});
}

KernelPointer compile(const ScaleShift& /*op*/, const KernelRequest& request, Context& context) {
  return float_map(request, context, [](MapChain& chain, const Call& call) {
    chain.then(Binary::Kind::Mul, call.per_channel(1)).then(Binary::Kind::Add, call.per_channel(2));
  });
}

}  // namespace convserve::cuda
