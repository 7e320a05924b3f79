#include <algorithm>

#include "backends/cuda/kernels.h"
#include "base/error.h"

namespace convserve::cuda {
namespace {

using Form = ReduceFunctor::Form;

static_assert(std::to_underlying(Form::ArgMin) == std::to_underlying(Reduce::Kind::ArgMin));

// All the rounds of one reduction.
class Reduction {
 public:
  // `output_strides` has one for each of the input's axes.
  Reduction(const ReduceFunctor& form, const View& input, const std::vector<bool>& reduced,
            const Strides& output_strides, Scratch& scratch)
      : functor_(form) {
    AxisOrder kept_axes;
    AxisOrder reduced_axes;
    for (const size_t axis : input.memory_order()) {
      (reduced[axis] ? reduced_axes : kept_axes).push_back(axis);
      functor_.reduces_innermost = reduced[axis];
    }
    functor_.kept = make_grid(
        input.shape(), kept_axes,
        {{&input.strides, &functor_.input.steps}, {&output_strides, &functor_.output.steps}});
    functor_.reduced =
        make_grid(input.shape(), reduced_axes, {{&input.strides, &functor_.reduced_steps}});
    const Grid& innermost = functor_.reduces_innermost ? functor_.reduced : functor_.kept;
    if (fits_float32(input.dtype) && innermost.sizes[0] % kLanes == 0) functor_.lanes = kLanes;

    // Enough items to fill a large GPU, and for a row a warp's worth, so that its reads coalesce.
    constexpr int64_t kItems = 1 << 17;
    constexpr int64_t kWarp = 32;
    const int64_t wanted = std::max(kItems * functor_.positions_per_item() / functor_.kept.count(),
                                    functor_.reduces_innermost ? kWarp : 1);
    for (int64_t parts = std::min(wanted, functor_.reduced.count() / 16); parts > 1;
         parts /= kWarp) {
      const int64_t bytes = functor_.kept.count() * parts * int64_t{sizeof(ReduceFunctor::Partial)};
      rounds_.push_back({parts, scratch.take(bytes)});
    }
  }

  void run(Gpu& gpu, const Call& call, const Elements& output) const {
    ReduceFunctor functor = functor_;
    functor.input = {call.input(0).elements, functor_.input.steps};
    functor.output = {output, functor_.output.steps};
    functor.source_parts = functor.reduced.count();
    for (const Round& round : rounds_) {
      functor.parts = round.parts;
      functor.target = reinterpret_cast<ReduceFunctor::Partial*>(call.scratch(round.offset));
      gpu.launch(functor);
      functor.lanes = 1;
      functor.source = functor.target;
      functor.source_parts = functor.parts;
    }
    functor.parts = 1;
    functor.target = nullptr;
    gpu.launch(functor);
  }

 private:
  // One that leaves partial results.
  struct Round {
    int64_t parts;
    int64_t offset;
  };

  ReduceFunctor functor_;
  std::vector<Round> rounds_;
};

std::vector<bool> axes_in(Interval axes, size_t rank) {
  std::vector<bool> mask(rank);
  std::fill(mask.begin() + axes.begin, mask.begin() + axes.end, true);
  return mask;
}

// Takes two statistics over `axes`. `extend(chain, second, call)` then adds the steps that follow
// subtracting the first.
template <class Extend>
KernelPointer normalize(const KernelRequest& request, Context& context, ReduceFunctor form,
                        Interval axes, Extend extend) {
  const View& input = request.input(0);
  View statistic{DType::Float32, input.whole, input.region, {}};
  for (int64_t axis = axes.begin; axis < axes.end; ++axis) {
    statistic.whole[axis] = 1;
    statistic.region[axis] = {0, 1};
  }
  statistic.strides = dense_strides(statistic.shape(), input.memory_order());
  const int64_t count = form.second_offset = element_count(statistic.shape());
  Scratch scratch;
  const int64_t offset = scratch.take(2 * count * size_of(DType::Float32));
  const Reduction reduction(form, input, axes_in(axes, input.rank()), statistic.strides, scratch);
  const auto run = [=, &gpu = context.gpu](const Call& call) {
    const Located first(statistic, call.scratch(offset));
    reduction.run(gpu, call, first.elements);
    MapChain chain(call.output(), call.input(0));
    chain.then(Binary::Kind::Sub, first);
    extend(chain, Located(statistic, call.scratch(offset + (count * size_of(DType::Float32)))),
           call);
    gpu.launch(chain.functor());
  };
  return make_kernel("cuda:reduce+map", request, run, scratch);
}

KernelPointer reduce(const KernelRequest& request, Context& context, const ReduceFunctor& form,
                     const std::vector<bool>& reduced, const Strides& output_strides) {
  Scratch scratch;
  const Reduction reduction(form, request.input(0), reduced, output_strides, scratch);
  const auto run = [reduction, &gpu = context.gpu](const Call& call) {
    reduction.run(gpu, call, call.output().elements);
  };
  return make_kernel("cuda:reduce", request, run, scratch);
}

Interval from_axis(int64_t first, const KernelRequest& request) {
  return {first, std::ssize(request.output.whole)};
}

}  // namespace

KernelPointer compile(const Reduce& op, const KernelRequest& request, Context& context) {
  Strides strides = request.output.strides;
  for (int64_t axis = 0; !op.keep_dims && axis < std::ssize(op.reduced); ++axis) {
    if (op.reduced[axis]) strides.insert(strides.begin() + axis, 0);
  }
  return reduce(request, context,
                {.form = static_cast<Form>(op.kind),
                 .takes_last_index = op.select_last_index,
                 .nan_mark = op.nan_mark().value_or(-1)},
                op.reduced, strides);
}

KernelPointer compile(const Moments& op, const KernelRequest& request, Context& context) {
  if (op.group_size != 1) fail(Code::Internal, "groups are merged on the host");
  const Strides& strides = request.output.strides;
  return reduce(request, context,
                {.form = Form::Moments, .second_offset = request.input(0).whole[0] * strides[0]},
                axes_in(from_axis(2, request), strides.size()), strides);
}

KernelPointer compile(const InstanceNorm& op, const KernelRequest& request, Context& context) {
  return normalize(request, context, {.form = Form::Normalizer, .epsilon = op.epsilon},
                   from_axis(2, request),
                   [](MapChain& chain, const Located& factor, const Call& call) {
                     chain.then(Binary::Kind::Mul, factor)
                         .then(Binary::Kind::Mul, call.per_channel(1))
                         .then(Binary::Kind::Add, call.per_channel(2));
                   });
}

KernelPointer compile(const LayerNorm& op, const KernelRequest& request, Context& context) {
  return normalize(request, context, {.form = Form::Normalizer, .epsilon = op.epsilon},
                   from_axis(op.axis, request),
                   [](MapChain& chain, const Located& factor, const Call& call) {
                     chain.then(Binary::Kind::Mul, factor).then(Binary::Kind::Mul, call.input(1));
                     if (call.has(2)) chain.then(Binary::Kind::Add, call.input(2));
                   });
}

KernelPointer compile(const Softmax& op, const KernelRequest& request, Context& context) {
  return normalize(request, context, {.form = Form::Softmax}, {op.axis, op.axis + 1},
                   [op](MapChain& chain, const Located& logarithm, const Call&) {
                     chain.then(Binary::Kind::Sub, logarithm);
                     if (!op.logarithm) chain.then(Unary{Unary::Kind::Exp});
                   });
}

}  // namespace convserve::cuda
