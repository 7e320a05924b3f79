#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/kernels.h"
#include "backends/cpu/vectorized.h"

namespace convserve::cpu {
namespace {

// On a dense tensor seen as [outer, length, inner]. As in PyTorch, a NaN beats every number.
template <class Element>
class ArgExtremeKernel : public Kernel {
 public:
  ArgExtremeKernel(const Reduce& op, int64_t outer, int64_t length, int64_t inner)
      : op_(op), outer_(outer), length_(length), inner_(inner) {}

  std::string name() const override { return "simd:" + std::string(op_.name()); }

  void run(const KernelArguments& arguments) const override {
    const auto* const input = reinterpret_cast<const Element*>(arguments.inputs[0]);
    arguments.team.for_ranges(outer_ * inner_, length_, [&](int64_t begin, int64_t end) {
      const auto write = [&]<class Index>(Index* output) {
        for (int64_t first = begin; first < end;) {
          // Neighbouring lines are a step apart: along the inner axis, if there is one.
          const int64_t last = inner_ > 1 ? std::min(end, (first / inner_ + 1) * inner_) : end;
          const int64_t count = std::min(last - first, kLines);
          const int64_t offset = (first / inner_ * length_ * inner_) + (first % inner_);
          std::ranges::copy_n(search(input + offset, count).begin(), count, output + first);
          first += count;
        }
      };
      switch (op_.index_dtype()) {
        case DType::UInt8: write(reinterpret_cast<uint8_t*>(arguments.output)); break;
        case DType::UInt16: write(reinterpret_cast<uint16_t*>(arguments.output)); break;
        default: write(reinterpret_cast<int64_t*>(arguments.output));
      }
    });
  }

 private:
  static constexpr int64_t kLines = 64;

  // Many lines side by side, so that no comparison waits for the one before it.
  CONVSERVE_VECTORIZED std::array<int64_t, kLines> search(const Element* lines,
                                                          int64_t count) const {
    const float sign = op_.kind == Reduce::Kind::ArgMax ? 1 : -1;
    const int64_t step = inner_ > 1 ? 1 : length_;
    std::array<int64_t, kLines> best;
    std::array<float, kLines> values;
    best.fill(op_.select_last_index ? length_ - 1 : 0);
    values.fill(-INFINITY);
    for (int64_t done = 0; done < length_; ++done) {
      const int64_t at = op_.select_last_index ? length_ - 1 - done : done;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        const float value = sign * static_cast<float>(lines[(i * step) + (at * inner_)]);
        const bool is_better = !(value <= values[i]) && !std::isnan(values[i]);
        best[i] = is_better ? at : best[i];
        values[i] = is_better ? value : values[i];
      }
    }
    if (const std::optional<int> mark = op_.nan_mark()) {
      for (int64_t i = 0; i < count; ++i) best[i] = std::isnan(values[i]) ? *mark : best[i];
    }
    return best;
  }

  Reduce op_;
  int64_t outer_;
  int64_t length_;
  int64_t inner_;
};

}  // namespace

KernelPointer compile_arg_extreme(const Reduce& op, DType input, int64_t outer, int64_t length,
                                  int64_t inner) {
  if (input == DType::UInt8)
    return std::make_unique<ArgExtremeKernel<uint8_t>>(op, outer, length, inner);
  return std::make_unique<ArgExtremeKernel<float>>(op, outer, length, inner);
}

}  // namespace convserve::cpu
