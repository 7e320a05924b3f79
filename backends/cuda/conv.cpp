#include <numeric>

#include "backends/cuda/kernels.h"
#include "base/error.h"
#include "base/text.h"

// cuDNN accepts different pads before and after, but its engines may not. So it is given only equal
// ones, and any other region goes through scratch memory: a Conv's input with real zeros round it,
// and a ConvTranspose's output before it is cropped. Other element types go the same way, and so
// does a layer that has an engine only in channels-last.
namespace convserve::cuda {
namespace {

constexpr size_t kWeights = 1;
constexpr size_t kBias = 2;
constexpr int64_t kWidestAccess = 16;

// The bytes from one place where a band's window may start to the next: a pixel, or with channels
// first, a step on the outermost axis, since no other cut leaves the window dense.
int64_t window_pitch(const View& view, Layout layout) {
  int64_t elements = view.whole[1];
  if (layout == Layout::ChannelsFirst) {
    size_t outermost = 0;
    while (outermost + 1 < view.rank() && view.whole[outermost] == 1) ++outermost;
    elements = dense_strides(view.shape(), row_major_order(view.rank()))[outermost];
  }
  return elements * size_of(view.dtype);
}

// A copy of one tensor in scratch memory, perhaps with other bounds.
struct Staged {
  View view;
  int64_t offset = 0;
};

std::optional<Activation> as_activation(const EpilogueStep& step) {
  const auto* op = std::get_if<Unary>(&step);
  if (op == nullptr) return std::nullopt;
  const auto only_if = [](bool holds, const Activation& activation) {
    return holds ? std::optional(activation) : std::nullopt;
  };
  using enum Activation::Kind;
  switch (op->kind) {
    case UnaryKind::Relu: return Activation{Relu};
    // cuDNN takes the larger of x and alpha x.
    case UnaryKind::LeakyRelu: return only_if(op->alpha <= 1, {Relu, op->alpha});
    case UnaryKind::Clip: return only_if(op->alpha == 0 && op->beta > 0, {Relu, 0, op->beta});
    case UnaryKind::Sigmoid: return Activation{Sigmoid};
    case UnaryKind::Tanh: return Activation{Tanh};
    case UnaryKind::Elu: return only_if(op->alpha >= 0, {Elu, op->alpha});
    case UnaryKind::Gelu: return Activation{Gelu};
    case UnaryKind::GeluTanh: return Activation{GeluTanh};
    case UnaryKind::Silu: return Activation{Silu};
    case UnaryKind::Softplus: return Activation{Softplus};
    default: return std::nullopt;
  }
}

class Convolution {
 public:
  Convolution(const Window& window, Epilogue epilogue, const KernelRequest& request,
              Context& context, Layout layout)
      : gpu_(context.gpu), epilogue_(std::move(epilogue)) {
    problem_.is_transposed = is_any_of<ConvTranspose>(request.op);
    problem_.element = context.convolution_dtype;
    problem_.layout = layout;
    // Otherwise all that it reads is padding.
    if (!is_empty(request.input(0).region)) {
      lay_out(window, request);
      problem_ = with_epilogue(request).value_or(problem_);
      engine_ = context.engines.choose(problem_);
      if (!engine_->plan) return;
      workspace_ = scratch_.take(engine_->plan->workspace_bytes());
    }
    prepare_weights(request, context);
  }

  static KernelPointer compile(const Window& window, const Epilogue& epilogue,
                               const KernelRequest& request, Context& context) {
    auto layer = std::make_shared<Convolution>(window, epilogue, request, context, context.layout);
    if (layer->engine_ && !layer->engine_->plan) {
      layer =
          std::make_shared<Convolution>(window, epilogue, request, context, Layout::ChannelsLast);
    }
    std::string name = layer->engine_ ? layer->engine_->plan->name() : "cuda:map";
    if (layer->engine_ && layer->needs_own_epilogue(request.has(kBias))) name += "+cuda:map";
    return make_kernel(
        name, request, [layer](const Call& call) { layer->run(call); }, layer->scratch_,
        layer->packed_);
  }

 private:
  bool suits_engine(const View& view) const {
    return view.dtype == problem_.element && view.is_dense(order_of(problem_.layout, view.rank()));
  }

  View dense_box(const View& like, const Box& box) const {
    return {like.dtype, like.whole, box,
            dense_strides(extents(box), order_of(problem_.layout, box.size()))};
  }

  Staged stage(const View& like, const Box& box) {
    return {dense_box(like, box),
            scratch_.take(element_count(extents(box)) * width_of(problem_.element))};
  }

  void prepare_weights(const KernelRequest& request, Context& context) {
    const View& given = request.input(kWeights);
    const Tensor* constant = request.inputs[kWeights].constant;
    if (constant == nullptr) {
      weights_ = stage(given, given.region);
      return;
    }
    const int64_t bytes = constant->size() * width_of(problem_.element);
    const std::string layout =
        text("cudnn {} {} {}", format_shape(given.whole), std::to_underlying(problem_.element),
             std::to_underlying(problem_.layout));
    packed_ = context.weights.get(*constant, layout, bytes, [&](std::byte* target) {
      Tensor packed({DType::UInt8, {bytes}});
      const Located to(dense_box(given, given.region), packed.data(), problem_.element);
      run_on_host(MapChain(to, Located(given, constant->data())).functor());
      gpu_.write(target, packed.elements<std::byte>());
    });
  }

  // A window reads `fine` for each position of `coarse`: the input and output of a Conv, or the
  // output and input of a ConvTranspose.
  void lay_out(const Window& window, const KernelRequest& request) {
    Box input = request.input(0).region;
    Box output = request.output.region;
    Box& fine = problem_.is_transposed ? output : input;
    const Box& coarse = problem_.is_transposed ? input : output;
    for (size_t axis = 0; axis < window.rank(); ++axis) {
      const Interval reach = window.reach(axis, coarse[axis + 2]);
      const int64_t before = fine[axis + 2].begin - reach.begin;
      const int64_t unused = before - (reach.end - fine[axis + 2].end);
      // cuDNN rounds the output's size down, so it may be given more at the end than is read.
      const bool is_even = before >= 0 && before < window.extent(axis) && unused >= 0 &&
                           unused < window.strides[axis];
      problem_.pads.push_back(is_even ? before : 0);
      if (!is_even) fine[axis + 2] = reach;
    }
    const auto stage_if_needed = [&](const View& view, const Box& box) -> std::optional<Staged> {
      if (suits_engine(view) && box == view.region) return std::nullopt;
      return stage(view, box);
    };
    input_ = stage_if_needed(request.input(0), input);
    output_ = stage_if_needed(request.output, output);

    problem_.input = extents(input);
    problem_.output = extents(output);
    problem_.weights = request.input(kWeights).whole;
    problem_.strides = window.strides;
    problem_.dilations = window.dilations;
    const auto alignment = [&](bool is_staged, bool is_aligned, const View& view) {
      if (is_staged || (is_aligned && view.shape() == view.whole)) return kWidestAccess;
      return is_aligned ? std::gcd(window_pitch(view, problem_.layout), kWidestAccess)
                        : size_of(view.dtype);
    };
    problem_.input_alignment =
        alignment(input_.has_value(), request.inputs[0].is_aligned, request.input(0));
    problem_.output_alignment = alignment(output_.has_value(), true, request.output);
    if (window.rank() == 1) add_a_height_of_one();
  }

  void add_a_height_of_one() {
    for (Shape* shape : {&problem_.input, &problem_.weights, &problem_.output}) {
      shape->insert(shape->begin() + 2, 1);
    }
    problem_.strides.insert(problem_.strides.begin(), 1);
    problem_.dilations.insert(problem_.dilations.begin(), 1);
    problem_.pads.insert(problem_.pads.begin(), 0);
  }

  // None unless an engine could do all of the epilogue, since a kernel of ours that does a part of
  // it does the rest at no cost.
  std::optional<ConvProblem> with_epilogue(const KernelRequest& request) const {
    const auto suits = [&](const Operand& operand) {
      return operand.is_aligned && suits_engine(operand.view);
    };
    ConvProblem fused = problem_;
    fused.has_bias = request.has(kBias);
    if (output_ || (fused.has_bias && !suits(request.inputs[kBias]))) return std::nullopt;
    auto step = epilogue_.begin();
    if (const auto* add = step != epilogue_.end() ? std::get_if<Binary>(&*step) : nullptr) {
      const Operand& operand = request.inputs[kFirstEpilogueInput];
      fused.has_residual = add->kind == Binary::Kind::Add &&
                           operand.view.whole == request.output.whole && suits(operand);
      if (fused.has_residual) ++step;
    }
    if (step != epilogue_.end()) fused.activation = as_activation(*step);
    if (fused.activation) ++step;
    return step == epilogue_.end() ? std::optional(fused) : std::nullopt;
  }

  bool needs_own_epilogue(bool has_bias) const {
    return !engine_->is_fused && (output_ || has_bias || !epilogue_.empty());
  }

  Located locate(const Staged& staged, const Call& call) const {
    return {staged.view, call.scratch(staged.offset), problem_.element};
  }

  // Where the bounds differ, what `from` lacks is zero.
  void copy_shared_part(const Located& from, const Located& to) const {
    const Box shared = overlap(from.view.region, to.view.region);
    if (shared != to.view.region) gpu_.launch(MapChain(to, std::nullopt).functor());
    if (!is_empty(shared)) gpu_.launch(MapChain(to.part(shared), from).functor());
  }

  void convolve(const Call& call) const {
    ConvArguments arguments{
        .input = call.input(0).elements.data,
        .weights = packed_ ? packed_->buffer.get() : nullptr,
        .output = output_ ? call.scratch(output_->offset) : call.output().elements.data,
        .workspace = call.scratch(workspace_)};
    if (input_) {
      copy_shared_part(call.input(0), locate(*input_, call));
      arguments.input = call.scratch(input_->offset);
    }
    if (weights_) {
      copy_shared_part(call.input(kWeights), locate(*weights_, call));
      arguments.weights = call.scratch(weights_->offset);
    }
    if (engine_->is_fused) {
      if (problem_.has_bias) arguments.bias = call.input(kBias).elements.data;
      if (problem_.has_residual) arguments.residual = call.input(kFirstEpilogueInput).elements.data;
    }
    engine_->plan->run(arguments);
  }

  void run(const Call& call) const {
    const Located output = call.output();
    std::optional<Located> sums;
    if (engine_) {
      convolve(call);
      if (!needs_own_epilogue(call.has(kBias))) return;
      sums = output_ ? locate(*output_, call) : output;
    }
    if (sums && overlap(sums->view.region, output.view.region) != output.view.region) {
      copy_shared_part(*sums, output);
      sums = output;
    }
    MapChain chain(output, sums);
    if (call.has(kBias)) chain.then(Binary::Kind::Add, call.per_channel(kBias));
    append_epilogue(chain, epilogue_, call);
    gpu_.launch(chain.functor());
  }

  Gpu& gpu_;
  Epilogue epilogue_;
  ConvProblem problem_;
  std::shared_ptr<const ConvEngines::Choice> engine_;
  std::shared_ptr<const PackedWeights> packed_;
  Scratch scratch_;
  std::optional<Staged> input_;
  // For weights that arrive with each request.
  std::optional<Staged> weights_;
  std::optional<Staged> output_;
  int64_t workspace_ = 0;
};

}  // namespace

KernelPointer compile(const Conv& op, const KernelRequest& request, Context& context) {
  return Convolution::compile(op.window, op.epilogue, request, context);
}

KernelPointer compile(const ConvTranspose& op, const KernelRequest& request, Context& context) {
  return Convolution::compile(op.window, op.epilogue, request, context);
}

}  // namespace convserve::cuda
