#include "backends/cuda/kernels.h"

namespace convserve::cuda {
namespace {

// `window_on(i)` gives the window of the output's axis i, if it has one.
template <class WindowOn>
KernelPointer stencil(const KernelRequest& request, Context& context, StencilFunctor functor,
                      const WindowOn& window_on) {
  const View& input = request.input(0);
  const View& output = request.output;
  const AxisOrder order = output.memory_order();
  functor.grid.rank = 0;
  for (size_t position = order.size(); position-- > 0;) {
    const size_t i = order[position];
    const int axis = functor.grid.rank++;
    functor.grid.sizes[axis] = output.region[i].size();
    functor.output.steps[axis] = output.strides[i];
    std::optional<StencilFunctor::Window> window = window_on(i);
    if (!window) {
      functor.input.steps[axis] = input.strides[i];
      if (axis == 0 && functor.grid.sizes[0] % kLanes == 0) functor.lanes = kLanes;
      continue;
    }
    window->axis = axis;
    window->begin = output.region[i].begin;
    window->step = input.strides[i];
    functor.origin -= input.region[i].begin * input.strides[i];
    functor.windows[functor.window_count++] = *window;
  }
  functor.grid.rank = std::max(functor.grid.rank, 1);
  return make_kernel("cuda:stencil", request, [&gpu = context.gpu, functor](const Call& call) {
    StencilFunctor bound = functor;
    bound.input = {call.input(0).elements, functor.input.steps};
    bound.output = {call.output().elements, functor.output.steps};
    gpu.launch(bound);
  });
}

}  // namespace

KernelPointer compile(const Pool& op, const KernelRequest& request, Context& context) {
  const StencilFunctor functor{.form = op.kind == Pool::Kind::Max ? StencilFunctor::Form::Max
                                                                  : StencilFunctor::Form::Average,
                               .counts_padding = op.count_include_pad};
  return stencil(request, context, functor, [&](size_t i) -> std::optional<StencilFunctor::Window> {
    if (i < 2) return std::nullopt;
    const Window& window = op.window;
    return StencilFunctor::Window{.resize = {.input = request.input(0).whole[i]},
                                  .kernel = window.kernel[i - 2],
                                  .stride = window.strides[i - 2],
                                  .dilation = window.dilations[i - 2],
                                  .pad_before = window.pads_before[i - 2],
                                  .pad_after = window.pads_after[i - 2]};
  });
}

KernelPointer compile(const Resize& op, const KernelRequest& request, Context& context) {
  if (op.rule.filter == Resize::Filter::Nearest) return compile_nearest(op, request, context);
  const StencilFunctor functor{.form = StencilFunctor::Form::Interpolate, .rule = op.rule};
  return stencil(request, context, functor, [&](size_t i) -> std::optional<StencilFunctor::Window> {
    if (op.axes[i].is_unchanged()) return std::nullopt;
    return StencilFunctor::Window{.resize = op.axes[i]};
  });
}

KernelPointer compile(const GridSample& op, const KernelRequest& request, Context& context) {
  const View& input = request.input(0);
  const View& output = request.output;
  SampleFunctor functor{.rule = op.rule, .coordinate_step = request.input(1).strides.back()};
  Strides input_strides = input.strides;
  for (size_t axis = input.rank(); axis-- > 2; ++functor.axis_count) {
    functor.axes[functor.axis_count] = {input.whole[axis], std::exchange(input_strides[axis], 0)};
  }
  Strides grid_strides = request.input(1).strides;
  grid_strides.pop_back();
  grid_strides.insert(grid_strides.begin() + 1, 0);
  functor.grid = make_grid(output.shape(), output.memory_order(),
                           {{&input_strides, &functor.input.steps},
                            {&grid_strides, &functor.coordinates.steps},
                            {&output.strides, &functor.output.steps}});
  if (functor.coordinates.steps[0] == 0 && functor.grid.sizes[0] % kLanes == 0) {
    functor.lanes = kLanes;
  }
  return make_kernel("cuda:sample", request, [&gpu = context.gpu, functor](const Call& call) {
    SampleFunctor bound = functor;
    bound.input = {call.input(0).elements, functor.input.steps};
    bound.coordinates = {call.input(1).elements, functor.coordinates.steps};
    bound.output = {call.output().elements, functor.output.steps};
    gpu.launch(bound);
  });
}

}  // namespace convserve::cuda
