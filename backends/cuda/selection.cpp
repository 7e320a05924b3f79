#include "backends/cuda/kernels.h"

namespace convserve::cuda {

KernelPointer compile(const TopK& op, const KernelRequest& request, Context& context) {
  const View& input = request.input(0);
  const View& output = request.output;
  RankFunctor functor{.length = input.whole[op.axis],
                      .input_step = input.strides[op.axis],
                      .output_step = output.strides[op.axis],
                      .first_rank = output.region[op.axis].begin,
                      .end_rank = output.region[op.axis].end,
                      .largest = op.largest};
  Shape lines = output.shape();
  lines[op.axis] = 1;
  functor.grid =
      make_grid(lines, output.memory_order(),
                {{&input.strides, &functor.input.steps}, {&output.strides, &functor.output.steps}});
  return make_kernel("cuda:rank", request, [&gpu = context.gpu, functor](const Call& call) {
    RankFunctor bound = functor;
    bound.input = {call.input(0).elements, functor.input.steps};
    bound.output = {call.output().elements, functor.output.steps};
    gpu.launch(bound);
  });
}

KernelPointer compile(const GatherElements& op, const KernelRequest& request, Context& context) {
  const View& output = request.output;
  Strides strides = request.input(0).strides;
  PickFunctor functor{.length = request.input(0).whole[op.axis],
                      .input_step = std::exchange(strides[op.axis], 0)};
  functor.grid = make_grid(output.shape(), output.memory_order(),
                           {{&strides, &functor.input.steps},
                            {&request.input(1).strides, &functor.indices.steps},
                            {&output.strides, &functor.output.steps}});
  return make_kernel("cuda:pick", request, [&gpu = context.gpu, functor](const Call& call) {
    PickFunctor bound = functor;
    bound.input = {call.input(0).elements, functor.input.steps};
    bound.indices = {call.input(1).elements, functor.indices.steps};
    bound.output = {call.output().elements, functor.output.steps};
    bound.fault = gpu.fault();
    gpu.launch(bound);
  });
}

}  // namespace convserve::cuda
