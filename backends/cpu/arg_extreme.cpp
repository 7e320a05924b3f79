#include <cmath>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vectorized.h"

namespace convserve::cpu {
namespace {

// On a dense tensor seen as [outer, length, inner]. As in PyTorch, a NaN beats every number.
class ArgExtremeKernel : public Kernel {
 public:
  ArgExtremeKernel(const Reduce& op, int64_t outer, int64_t length, int64_t inner)
      : op_(op), outer_(outer), length_(length), inner_(inner) {}

  std::string name() const override { return "loop:" + std::string(op_.name()); }

  void run(const KernelArguments& arguments) const override {
    const float sign = op_.kind == Reduce::Kind::ArgMax ? 1 : -1;
    const int64_t first = op_.select_last_index ? length_ - 1 : 0;
    const int64_t direction = op_.select_last_index ? -1 : 1;
    arguments.team.for_ranges(outer_ * inner_, length_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const float* line =
            floats(arguments.inputs[0]) + (i / inner_ * length_ * inner_) + (i % inner_);
        int64_t best = first;
        float best_value = sign * line[first * inner_];
        for (int64_t at = first; at >= 0 && at < length_ && !std::isnan(best_value);
             at += direction) {
          const float value = sign * line[at * inner_];
          const bool is_better = !(value <= best_value);
          best = is_better ? at : best;
          best_value = is_better ? value : best_value;
        }
        reinterpret_cast<int64_t*>(arguments.output)[i] = best;
      }
    });
  }

 private:
  Reduce op_;
  int64_t outer_;
  int64_t length_;
  int64_t inner_;
};

}  // namespace

KernelPointer compile_arg_extreme(const Reduce& op, int64_t outer, int64_t length, int64_t inner) {
  return std::make_unique<ArgExtremeKernel>(op, outer, length, inner);
}

}  // namespace convserve::cpu
