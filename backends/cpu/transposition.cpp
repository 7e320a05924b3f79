#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/loop_nest.h"
#include "backends/cpu/simd/microkernels.h"

namespace convserve::cpu {
namespace {

// A copy in which the input and the output each lie together along another axis.
class TranspositionKernel : public Kernel {
 public:
  // The input's neighbours are along the columns, and the output's along the rows.
  TranspositionKernel(LoopNest::Axis rows, LoopNest::Axis columns, std::vector<LoopNest::Axis> rest)
      : rows_(rows),
        columns_(columns),
        rest_(std::move(rest)),
        block_rows_(std::min(rows.size, side_beside(columns.size))),
        block_columns_(std::min(columns.size, side_beside(rows.size))) {
    for (const LoopNest::Axis& axis : rest_) matrices_ *= axis.size;
  }

  std::string name() const override { return "simd:Transpose"; }

  void run(const KernelArguments& arguments) const override {
    const int64_t down = ceil_divide(rows_.size, block_rows_);
    const int64_t across = ceil_divide(columns_.size, block_columns_);
    const auto copy_blocks = [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t within = block % (down * across);
        // Threads share out the longer side, which is usually the pixels.
        const int64_t y = (down > across ? within / across : within % down) * block_rows_;
        const int64_t x = (down > across ? within % across : within / down) * block_columns_;
        copy_block(arguments, block / (down * across), y, x);
      }
    };
    arguments.team.for_ranges(matrices_ * down * across, block_rows_ * block_columns_, copy_blocks);
  }

 private:
  // A block and its copy stay in the first-level cache.
  static int64_t side_beside(int64_t other) { return 48 * std::max<int64_t>(48 / other, 1); }

  void copy_block(const KernelArguments& arguments, int64_t matrix, int64_t y, int64_t x) const {
    const float* from = floats(arguments.inputs[0]) + (y * rows_.strides[1]) + x;
    float* to = floats(arguments.output) + (x * columns_.strides[0]) + y;
    for (const LoopNest::Axis& axis : rest_) {
      const int64_t index = std::exchange(matrix, matrix / axis.size) % axis.size;
      from += index * axis.strides[1];
      to += index * axis.strides[0];
    }
    simd_.transpose({from, rows_.strides[1]}, {to, columns_.strides[0]},
                    std::min(block_rows_, rows_.size - y),
                    std::min(block_columns_, columns_.size - x));
  }

  const Microkernels& simd_ = best_microkernels();
  LoopNest::Axis rows_;
  LoopNest::Axis columns_;
  std::vector<LoopNest::Axis> rest_;
  int64_t block_rows_;
  int64_t block_columns_;
  int64_t matrices_ = 1;
};

}  // namespace

KernelPointer compile_transposition(const LoopNest& loop) {
  std::vector<LoopNest::Axis> axes = loop.axes();
  const auto found =
      std::ranges::find(axes, 1, [](const LoopNest::Axis& axis) { return axis.strides[1]; });
  if (axes.front().strides[0] != 1 || found == axes.begin() || found == axes.end()) return nullptr;
  const LoopNest::Axis rows = axes.front();
  const LoopNest::Axis columns = *found;
  axes.erase(found);
  axes.erase(axes.begin());
  return std::make_unique<TranspositionKernel>(rows, columns, std::move(axes));
}

}  // namespace convserve::cpu
