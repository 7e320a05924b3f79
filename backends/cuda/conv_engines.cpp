#include "backends/cuda/conv_engines.h"

#include <algorithm>

namespace convserve::cuda {
namespace {

class DirectPlan : public ConvPlan {
 public:
  DirectPlan(Gpu& gpu, const ConvProblem& problem) : gpu_(gpu) {
    const Shape& fine = problem.is_transposed ? problem.output : problem.input;
    functor_.is_transposed = problem.is_transposed;
    functor_.batch = problem.input[0];
    functor_.groups = fine[1] / problem.weights[1];
    functor_.group_inputs = problem.input[1] / functor_.groups;
    functor_.group_outputs = problem.output[1] / functor_.groups;
    functor_.input.element = functor_.weights.element = functor_.output.element = problem.element;
    for (size_t i = 0, rank = problem.pads.size(); i < rank; ++i) {
      functor_.axes[rank - 1 - i] = {.input = problem.input[i + 2],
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
    ConvFunctor functor = functor_;
    functor.input.data = const_cast<std::byte*>(arguments.input);
    functor.weights.data = const_cast<std::byte*>(arguments.weights);
    functor.output.data = arguments.output;
    gpu_.launch(functor);
  }

 private:
  Gpu& gpu_;
  ConvFunctor functor_;
};

// Few of cuDNN's engines can index 2^31 elements.
bool is_small_enough(const ConvProblem& problem) {
  return std::max({element_count(problem.input), element_count(problem.weights),
                   element_count(problem.output)}) <= INT32_MAX;
}

// Fused depthwise layers are reported to be slower than plain ones.
bool is_worth_fusing(const ConvProblem& problem) {
  const int64_t channels = (problem.is_transposed ? problem.output : problem.input)[1];
  return problem.is_fused() && (problem.weights[1] > 1 || channels == 1);
}

}  // namespace

std::shared_ptr<const ConvEngines::Choice> ConvEngines::choose(const ConvProblem& problem) {
  if (const auto found = choices_.find(problem); found != choices_.end()) {
    if (auto choice = found->second.lock()) return choice;
  }
  std::erase_if(choices_, [](const auto& entry) { return entry.second.expired(); });
  auto choice = std::make_shared<const Choice>(choose_anew(problem));
  choices_[problem] = choice;
  return choice;
}

ConvEngines::Choice ConvEngines::choose_anew(ConvProblem problem) const {
  if (!is_small_enough(problem)) return without_cudnn(problem);
  problem.heuristic = heuristic_;
  if (fusion_ != Fusion::Off && is_worth_fusing(problem)) {
    problem.may_compile = fusion_ == Fusion::Compiled;
    if (auto plan = gpu_.plan(problem, most_workspace_)) return {true, std::move(plan)};
  }
  problem.has_residual = problem.has_bias = false;
  problem.activation.reset();
  // A larger workspace is counted like any other, and may still fit.
  for (const int64_t workspace : {most_workspace_, INT64_MAX}) {
    if (auto plan = gpu_.plan(problem, workspace)) return {false, std::move(plan)};
  }
  return without_cudnn(problem);
}

ConvEngines::Choice ConvEngines::without_cudnn(const ConvProblem& problem) const {
  if (problem.layout != Layout::ChannelsLast) return {};
  return {false, std::make_unique<DirectPlan>(gpu_, problem)};
}

}  // namespace convserve::cuda
