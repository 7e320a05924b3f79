#include <algorithm>

#include "backends/cuda/cuda_device.h"
#include "backends/cuda/kernels.h"
#include "graph/error.h"
#include "graph/text.h"

// cuDNN accepts different pads before and after, but its engines may not. So it is given only equal
// ones, and any other region goes through scratch memory: a Conv's input with real zeros round it,
// and a ConvTranspose's output before it is cropped. Other element types go the same way.
namespace convserve::cuda {
namespace {

constexpr size_t kWeights = 1;
constexpr size_t kBias = 2;
constexpr int64_t kWidestAccess = 16;

View channels_last_box(const View& like, const Box& box) {
  return {like.dtype, like.whole, box,
          dense_strides(extents(box), channels_last_order(box.size()))};
}

// A copy of one tensor in scratch memory, perhaps with other bounds.
struct Staged {
  View view;
  int64_t offset = 0;
};

class DirectPlan : public ConvPlan {
 public:
  DirectPlan(Gpu& gpu, const ConvProblem& problem) : gpu_(gpu) {
    const Shape& fine = problem.is_transposed ? problem.output : problem.input;
    job_.is_transposed = problem.is_transposed;
    job_.batch = problem.input[0];
    job_.groups = fine[1] / problem.weights[1];
    job_.group_inputs = problem.input[1] / job_.groups;
    job_.group_outputs = problem.output[1] / job_.groups;
    job_.input.element = job_.weights.element = job_.output.element = problem.element;
    for (size_t i = 0, rank = problem.pads.size(); i < rank; ++i) {
      job_.axes[rank - 1 - i] = {.input = problem.input[i + 2],
                                 .output = problem.output[i + 2],
                                 .kernel = problem.weights[i + 2],
                                 .stride = problem.strides[i],
                                 .dilation = problem.dilations[i],
                                 .pad = problem.pads[i]};
    }
  }

  std::string name() const override { return std::string(kPlainConvolution); }
  int64_t workspace_bytes() const override { return 0; }

  void run(const ConvArguments& arguments) override {
    ConvJob job = job_;
    job.input.data = const_cast<std::byte*>(arguments.input);
    job.weights.data = const_cast<std::byte*>(arguments.weights);
    job.output.data = arguments.output;
    gpu_.launch(job);
  }

 private:
  Gpu& gpu_;
  ConvJob job_;
};

class Convolution {
 public:
  Convolution(const Window& window, Epilogue epilogue, const KernelRequest& request,
              Context& context)
      : gpu_(context.gpu), epilogue_(std::move(epilogue)) {
    problem_.is_transposed = is_any_of<ConvTranspose>(request.op);
    if (context.precision == Precision::Fp16) problem_.element = Element::Float16;
    if (context.precision == Precision::Bf16) problem_.element = Element::BFloat16;
    prepare_weights(request, context);
    // All that it reads is padding.
    if (is_empty(request.input(0).region)) return;
    lay_out(window, request);
    if (is_small_enough()) choose_engine(request, context.most_workspace);
    if (!plan_) plan_ = std::make_unique<DirectPlan>(gpu_, problem_);
    workspace_ = scratch_.take(plan_->workspace_bytes());
  }

  static KernelPointer compile(const Window& window, const Epilogue& epilogue,
                               const KernelRequest& request, Context& context) {
    const auto layer = std::make_shared<Convolution>(window, epilogue, request, context);
    std::string name = layer->plan_ ? layer->plan_->name() : "cuda:map";
    if (layer->plan_ && layer->needs_own_epilogue(request.has(kBias))) name += "+cuda:map";
    return make_kernel(
        name, request, [layer](const Call& call) { layer->run(call); }, layer->scratch_,
        layer->packed_);
  }

 private:
  Staged stage(const View& like, const Box& box) {
    return {channels_last_box(like, box),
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
        text("cudnn {} {}", format_shape(given.whole), std::to_underlying(problem_.element));
    packed_ = context.weights.get(*constant, layout, bytes, [&](std::byte* target) {
      Tensor packed({DType::UInt8, {bytes}});
      const Located to(channels_last_box(given, given.region), packed.data(), problem_.element);
      run_on_host(MapChain(to, Located(given, constant->data())).job());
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
    const bool converts = problem_.element != element_of(request.output.dtype);
    if (converts || input != request.input(0).region) input_ = stage(request.input(0), input);
    if (converts || output != request.output.region) output_ = stage(request.output, output);

    problem_.input = extents(input);
    problem_.output = extents(output);
    problem_.weights = request.input(kWeights).whole;
    problem_.strides = window.strides;
    problem_.dilations = window.dilations;
    // A window's rows start anywhere in its buffer, but always at a whole pixel.
    const auto alignment = [](bool is_staged, bool is_aligned, const View& view) {
      const bool starts_well = view.whole[1] % kLanes == 0 || view.shape() == view.whole;
      return is_staged || (is_aligned && starts_well) ? kWidestAccess : 4;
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

  // The pattern that cuDNN's ready-made engines know: a residual, a bias and a Relu. Fused
  // depthwise layers are reported to be slower than plain ones.
  std::optional<ConvProblem> fused_problem(const KernelRequest& request) const {
    const bool is_depthwise = problem_.weights[1] == 1 && problem_.input[1] > 1;
    if (problem_.is_transposed || is_depthwise || output_ || !request.has(kBias) ||
        !request.inputs[kBias].is_aligned) {
      return std::nullopt;
    }
    ConvProblem fused = problem_;
    fused.has_bias = true;
    auto step = epilogue_.begin();
    if (const auto* add = step != epilogue_.end() ? std::get_if<Binary>(&*step) : nullptr) {
      const Operand& operand = request.inputs[kFirstEpilogueInput];
      fused.has_residual = add->kind == Binary::Kind::Add &&
                           operand.view.whole == request.output.whole && operand.is_aligned;
      if (fused.has_residual) ++step;
    }
    const auto* activation = step != epilogue_.end() ? std::get_if<Unary>(&*step) : nullptr;
    fused.has_relu = activation != nullptr && activation->kind == Unary::Kind::Relu;
    return fused;
  }

  // Few of cuDNN's engines can index 2^31 elements.
  bool is_small_enough() const {
    return std::max({element_count(problem_.input), element_count(problem_.weights),
                     element_count(problem_.output)}) <= INT32_MAX;
  }

  void choose_engine(const KernelRequest& request, int64_t most_workspace) {
    if (const std::optional<ConvProblem> fused = fused_problem(request)) {
      plan_ = gpu_.plan(*fused, most_workspace);
      if (plan_) problem_ = *fused;
    }
    if (!plan_) plan_ = gpu_.plan(problem_, most_workspace);
    // A larger workspace is counted like any other, and may still fit.
    if (!plan_) plan_ = gpu_.plan(problem_, INT64_MAX);
  }

  size_t fused_steps() const {
    return (problem_.has_residual ? 1 : 0) + (problem_.has_relu ? 1 : 0);
  }

  bool needs_own_epilogue(bool has_bias) const {
    return output_ || (has_bias && !problem_.has_bias) || fused_steps() < epilogue_.size();
  }

  Located locate(const Staged& staged, const Call& call) const {
    return {staged.view, call.scratch(staged.offset), problem_.element};
  }

  // Where the bounds differ, what `from` lacks is zero.
  void copy_shared_part(const Located& from, const Located& to) const {
    const Box shared = overlap(from.view.region, to.view.region);
    if (shared != to.view.region) gpu_.launch(MapChain(to, std::nullopt).job());
    if (!is_empty(shared)) gpu_.launch(MapChain(to.part(shared), from).job());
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
    if (problem_.has_bias) arguments.bias = call.input(kBias).elements.data;
    if (problem_.has_residual) arguments.residual = call.input(kFirstEpilogueInput).elements.data;
    plan_->run(arguments);
  }

  void run(const Call& call) const {
    const Located output = call.output();
    std::optional<Located> sums;
    if (plan_) {
      convolve(call);
      if (!needs_own_epilogue(call.has(kBias))) return;
      sums = output_ ? locate(*output_, call) : output;
    }
    if (sums && overlap(sums->view.region, output.view.region) != output.view.region) {
      copy_shared_part(*sums, output);
      sums = output;
    }
    MapChain chain(output, sums);
    if (call.has(kBias) && !problem_.has_bias)
      chain.then(Binary::Kind::Add, call.per_channel(kBias));
    append_epilogue(chain, epilogue_, fused_steps(), call);
    gpu_.launch(chain.job());
  }

  Gpu& gpu_;
  Epilogue epilogue_;
  ConvProblem problem_;
  std::unique_ptr<ConvPlan> plan_;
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
