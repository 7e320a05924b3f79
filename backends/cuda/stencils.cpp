#include "backends/cuda/kernels.h"

namespace convserve::cuda {
namespace {

// `window_on(i)` gives the window of the output's axis i, if it has one.
template <class WindowOn>
KernelPointer stencil(const KernelRequest& request, Context& context, StencilJob job,
                      const WindowOn& window_on) {
  const View& input = request.input(0);
  const View& output = request.output;
  const AxisOrder order = output.memory_order();
  job.grid.rank = 0;
  for (size_t position = order.size(); position-- > 0;) {
    const size_t i = order[position];
    const int axis = job.grid.rank++;
    job.grid.sizes[axis] = output.region[i].size();
    job.output.steps[axis] = output.strides[i];
    std::optional<StencilJob::Window> window = window_on(i);
    if (!window) {
      job.input.steps[axis] = input.strides[i];
      if (axis == 0 && job.grid.sizes[0] % kLanes == 0) job.lanes = kLanes;
      continue;
    }
    window->axis = axis;
    window->begin = output.region[i].begin;
    window->step = input.strides[i];
    job.origin -= input.region[i].begin * input.strides[i];
    job.windows[job.window_count++] = *window;
  }
  job.grid.rank = std::max(job.grid.rank, 1);
  return make_kernel("cuda:stencil", request, [&gpu = context.gpu, job](const Call& call) {
    StencilJob bound = job;
    bound.input = {call.input(0).elements, job.input.steps};
    bound.output = {call.output().elements, job.output.steps};
    gpu.launch(bound);
  });
}

}  // namespace

KernelPointer compile(const Pool& op, const KernelRequest& request, Context& context) {
  const StencilJob job{
      .form = op.kind == Pool::Kind::Max ? StencilJob::Form::Max : StencilJob::Form::Average,
      .counts_padding = op.count_include_pad};
  return stencil(request, context, job, [&](size_t i) -> std::optional<StencilJob::Window> {
    if (i < 2) return std::nullopt;
    const Window& window = op.window;
    return StencilJob::Window{.resize = {.input = request.input(0).whole[i]},
                              .kernel = window.kernel[i - 2],
                              .stride = window.strides[i - 2],
                              .dilation = window.dilations[i - 2],
                              .pad_before = window.pads_before[i - 2],
                              .pad_after = window.pads_after[i - 2]};
  });
}

KernelPointer compile(const Resize& op, const KernelRequest& request, Context& context) {
  if (op.rule.filter == Resize::Filter::Nearest) return compile_nearest(op, request, context);
  const StencilJob job{.form = StencilJob::Form::Interpolate, .rule = op.rule};
  return stencil(request, context, job, [&](size_t i) -> std::optional<StencilJob::Window> {
    if (op.axes[i].is_unchanged()) return std::nullopt;
    return StencilJob::Window{.resize = op.axes[i]};
  });
}

}  // namespace convserve::cuda
