#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "backends/cuda/gpu.h"

namespace convserve::cuda {

// The kernel for a convolution that no engine takes.
constexpr std::string_view kPlainConvolution = "cuda:conv";

// Chooses an engine for each convolution. Layers with the same problem share one while they last.
class ConvEngines {
 public:
  struct Choice {
    // Whether it does the problem's epilogue too.
    bool is_fused = false;
    // Null if cuDNN has no engine and the layout is not channels-last, which our own kernel needs.
    std::unique_ptr<ConvPlan> plan;
  };

  ConvEngines(Gpu& gpu, Fusion fusion, Heuristic heuristic, int64_t most_workspace)
      : gpu_(gpu), fusion_(fusion), heuristic_(heuristic), most_workspace_(most_workspace) {}

  std::shared_ptr<const Choice> choose(const ConvProblem& problem);

 private:
  Choice choose_anew(ConvProblem problem) const;
  Choice without_cudnn(const ConvProblem& problem) const;

  Gpu& gpu_;
  Fusion fusion_;
  Heuristic heuristic_;
  int64_t most_workspace_;
  std::map<ConvProblem, std::weak_ptr<const Choice>> choices_;
};

}  // namespace convserve::cuda
