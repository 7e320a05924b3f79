#pragma once

#include "backends/cpu/integer/axis_phase.h"
#include "backends/cpu/integer/epilogue.h"

namespace convserve::cpu {

// Convolution of bytes as matrix products, for a block of pixels at a time.
//
// A thread first stages what its pixels read: a line for each row of taps, with the padding filled
// in, as bytes or as words. Every pixel then finds its taps at the same distances.
class IntegerDirect : public Kernel {
 public:
  IntegerDirect(IntegerLayer layer, IntegerEpilogue epilogue, const Machine& machine);

  std::string name() const override;
  int64_t scratch_bytes() const override { return threads_ * thread_bytes(); }
  const PackedWeights* weights() const override { return packed_.get(); }
  void run(const KernelArguments& arguments) const override;

 private:
  struct Phase {
    AxisPhase rows;
    AxisPhase columns;
    // A pointwise or dilated layer's pixels can be read where they lie.
    bool is_staged = true;
    // Widely spaced columns of taps have a line each.
    int64_t column_lines = 1;
    // What a run of pixels reads past the last one's first tap.
    int64_t overhang = 0;
    int64_t line_bytes = 0;
    // As in IntegerProduct.
    std::vector<IntegerProduct::Segment> segments;
    int64_t steps = 0;
    // In each segment.
    int64_t short_sums = 0;
    // In the packed weights. The filters are followed, for each segment, by their sums and by what
    // undoes the short sums' offsets.
    int64_t offset = 0;
    int64_t lane_bytes = 0;
    std::vector<int32_t> corrections;

    int64_t segment_steps() const { return steps + short_sums; }
  };

  // How a team of some size cuts up the work. Each block of each phase, with each set, is one item.
  struct Cut {
    int64_t blocks;
    int64_t pixels;
    int64_t sets;
    int64_t panels_in_a_set;
  };

  // One thread's part of the scratch memory, and the block that it holds.
  struct Workspace {
    int64_t* pixels;
    const std::byte** sources;
    int32_t* sums;
    std::byte* lines;
    int64_t count = 0;
  };

  bool joins_columns(const Phase& phase) const;
  bool can_read_in_place() const;
  void choose_panels();
  void choose_most_pixels(int64_t lines);
  void lay_out(Phase& phase);
  std::vector<IntegerLayer::Term> terms_of(const Phase& phase) const;
  void pack_block(const Phase& phase, const FilterBlock& block,
                  std::span<const IntegerLayer::Term> terms, std::byte* packed) const;
  void pack(const Machine& machine);
  bool can_skip_padding() const;
  void skip_padding();
  std::vector<int32_t> corrections_for(const Phase& phase) const;
  int64_t tables_bytes() const;
  int64_t thread_bytes() const;
  Cut cut_for(int64_t threads) const;
  void stage_line(const uint8_t* image, int64_t row, Interval columns, std::byte* to) const;
  void prepare(const uint8_t* input, const Phase& phase, Interval pixels, Workspace& work) const;
  void compute(const KernelArguments& arguments, const Phase& phase,
               std::span<const FilterBlock> panel, const Workspace& work) const;

  const IntegerLayer layer_;
  const IntegerEpilogue epilogue_;
  const IntegerProducts& products_;
  const int threads_;
  // In pixels.
  const int64_t largest_block_;
  const std::vector<uint8_t> padding_;
  // Neighbouring filter blocks whose sums are finished together.
  std::vector<std::span<const FilterBlock>> panels_;
  int64_t panel_lanes_;
  // As they are staged.
  int64_t channel_bytes_;
  int64_t pixel_bytes_;
  int64_t most_pixels_ = 0;
  int64_t staged_bytes_ = 0;
  std::vector<Phase> phases_;
  std::shared_ptr<const PackedWeights> packed_;
};

}  // namespace convserve::cpu
