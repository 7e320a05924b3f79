#pragma once

#include "backends/cpu/integer/epilogue.h"

namespace convserve::cpu {

// A convolution of bytes that is depthwise, or has groups of 4, 8 or 16 channels. It goes along the
// rows, and reads its input where it lies.
class IntegerDepthwise : public Kernel {
 public:
  static bool can_run(const ConvGeometry& geometry);
  IntegerDepthwise(IntegerLayer layer, IntegerEpilogue epilogue, const Machine& machine);

  std::string name() const override;
  int64_t scratch_bytes() const override { return threads_ * thread_bytes(); }
  const PackedWeights* weights() const override { return packed_.get(); }
  void run(const KernelArguments& arguments) const override;

 private:
  // Outputs in one row, `column_step_` apart, and what they read.
  struct Stretch {
    int64_t first_output;
    int64_t count;
    Interval columns;
    // For each of a row's DepthwiseRow::Taps: the columns that it holds, and where the first of
    // them lies among `columns`.
    std::vector<std::pair<Interval, int64_t>> held;
  };

  // What a thread keeps from one item to the next.
  struct Workspace {
    int32_t* sums;
    int64_t* pixels;
    std::byte* copies;
    std::vector<DepthwiseRow::Taps> taps;
  };

  void choose_function();
  void cut_row();
  void pack(const Machine& machine);
  // Calls `function(place, channel)` for each lane that has a channel in the region.
  template <class Function>
  void for_each_lane(const Function& function) const;
  int64_t copy_bytes() const;
  int64_t thread_bytes() const;
  void find_taps(const uint8_t* input, int64_t row, const Stretch& stretch, Interval channels,
                 Workspace& work) const;
  void compute(const KernelArguments& arguments, int64_t first_pixel, int64_t count,
               Interval channels, const Workspace& work) const;

  const IntegerLayer layer_;
  const IntegerEpilogue epilogue_;
  const IntegerProducts& products_;
  const int threads_;
  const int64_t block_channels_;
  const bool gives_bytes_;
  std::vector<uint8_t> padding_;
  DepthwiseFunction function_{};
  // A dilated row is treated as several interleaved ones.
  int64_t column_step_ = 1;
  // Between the input's columns that the function sees.
  int64_t input_step_ = 1;
  // How many DepthwiseRow::Taps there are down and across the window.
  int64_t down_ = 0;
  int64_t across_ = 0;
  int64_t block_bytes_ = 0;
  int64_t widest_ = 0;
  std::vector<Stretch> stretches_;
  std::shared_ptr<const PackedWeights> packed_;
  // In the order of the lanes.
  std::vector<int32_t> corrections_;
  std::vector<float> multipliers_;
  std::vector<float> biases_;
};

}  // namespace convserve::cpu
