#include <algorithm>

#include "backends/cuda/kernels.h"
#include "backends/view_copies.h"

namespace convserve::cuda {
namespace {

using Role = RemapFunctor::Role;

// `describe(axis, i)` says how axis i of the output reads the input.
template <class Describe>
KernelPointer remap(const KernelRequest& request, Context& context, RemapFunctor functor,
                    const Describe& describe) {
  const View& input = request.input(0);
  const View& output = request.output;
  functor.origin = input.offset_of(Index(input.rank(), 0));
  const AxisOrder order = output.memory_order();
  for (size_t position = order.size(); position-- > 0;) {
    const size_t i = order[position];
    RemapFunctor::Axis& axis = functor.axes[functor.rank++];
    axis = {.begin = output.region[i].begin,
            .size = output.region[i].size(),
            .output_step = output.strides[i]};
    if (input.rank() == output.rank()) {
      axis.step = input.strides[i];
      axis.length = input.whole[i];
    }
    describe(axis, i);
  }
  functor.lanes =
      functor.axes[0].role == Role::Plain && functor.axes[0].size % kLanes == 0 ? kLanes : 1;
  return make_kernel("cuda:remap", request, [&gpu = context.gpu, functor](const Call& call) {
    RemapFunctor bound = functor;
    bound.input = call.input(0).elements;
    bound.output = call.output().elements;
    if (call.has(1)) bound.indices = call.input(1).elements;
    bound.fault = gpu.fault();
    gpu.launch(bound);
  });
}

}  // namespace

KernelPointer compile_copy(const KernelRequest& request, Context& context) {
  return make_kernel("cuda:copy", request, [&gpu = context.gpu, op = request.op](const Call& call) {
    const Located output = call.output();
    for (size_t i = 0; call.has(i); ++i) {
      const Located input = call.input(i);
      if (is_empty(input.view.region)) continue;
      const ViewCopy copy = view_copy(op, i, input.view, output.view);
      const Located target = output.part(copy.target);
      gpu.launch(
          copy_functor({.strides = copy.source_strides},
                       input.elements.data + (copy.source_offset * size_of(input.view.dtype)),
                       target.view, target.elements.data));
    }
  });
}

KernelPointer compile(const Pad& op, const KernelRequest& request, Context& context) {
  RemapFunctor functor{.pad_mode = op.mode};
  std::copy_n(op.value.data(), op.value.type().bytes(), functor.fill.begin());
  return remap(request, context, functor, [&](RemapFunctor::Axis& axis, size_t i) {
    axis.extra = op.before[i];
    if (axis.extra != 0 || request.output.whole[i] != axis.length) axis.role = Role::Padded;
  });
}

KernelPointer compile(const Tile& /*op*/, const KernelRequest& request, Context& context) {
  return remap(request, context, {}, [&](RemapFunctor::Axis& axis, size_t i) {
    if (request.output.whole[i] != axis.length) axis.role = Role::Tiled;
  });
}

KernelPointer compile_nearest(const Resize& op, const KernelRequest& request, Context& context) {
  return remap(request, context, {.rule = op.rule}, [&](RemapFunctor::Axis& axis, size_t i) {
    axis.resize = op.axes[i];
    if (!axis.resize.is_unchanged()) axis.role = Role::Resized;
  });
}

KernelPointer compile(const DepthToSpace& op, const KernelRequest& request, Context& context) {
  const int64_t channel_step = request.input(0).strides[1];
  const int64_t cell_step = channel_step * (op.channel_major ? 1 : request.output.whole[1]);
  return remap(request, context, {.block = op.block}, [&](RemapFunctor::Axis& axis, size_t i) {
    if (i == 1 && op.channel_major) axis.step *= op.block * op.block;
    if (i < 2) return;
    axis.role = Role::Spread;
    axis.extra = cell_step * (i == 2 ? op.block : 1);
  });
}

KernelPointer compile(const SpaceToDepth& op, const KernelRequest& request, Context& context) {
  const Strides& strides = request.input(0).strides;
  const RemapFunctor functor{.block = op.block, .special_step = strides[3]};
  return remap(request, context, functor, [&](RemapFunctor::Axis& axis, size_t i) {
    if (i >= 2) axis.step *= op.block;
    if (i != 1) return;
    axis.role = Role::Folded;
    axis.extra = strides[2];
  });
}

KernelPointer compile(const Gather& op, const KernelRequest& request, Context& context) {
  const View& input = request.input(0);
  const View& indices = request.input(1);
  const auto first = static_cast<size_t>(op.axis);
  const RemapFunctor functor{.special_step = input.strides[first],
                             .indexed_length = input.whole[first]};
  return remap(request, context, functor, [&](RemapFunctor::Axis& axis, size_t i) {
    if (i >= first && i < first + indices.rank()) {
      axis.role = Role::Indexed;
      axis.step = indices.strides[i - first];
    } else {
      axis.step = input.strides[i < first ? i : i + 1 - indices.rank()];
    }
  });
}

}  // namespace convserve::cuda
