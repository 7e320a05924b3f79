#include "runtime/slow_layers.h"

#include <algorithm>

#include "backends/cuda/conv_engines.h"
#include "base/error.h"
#include "base/log.h"

namespace convserve {

void warn_of_slow_layers(std::string_view model, const Plan& plan) {
  const auto is_slow = [](const StepSummary& step) {
    return step.kernel.starts_with(cuda::kPlainConvolution);
  };
  const auto first = std::ranges::find_if(plan.steps, is_slow);
  if (first == plan.steps.end()) return;
  log_warning(
      text("model {}: cuDNN has no engine for {} of its convolutions at this size, so they "
           "run on a much slower kernel; the first is {} '{}', which makes {}",
           model, std::ranges::count_if(plan.steps, is_slow), first->op, first->node,
           format_shape(first->output_shape)));
}

}  // namespace convserve
