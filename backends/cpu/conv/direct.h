#pragma once

#include "backends/cpu/conv/sparse_igemm.h"

namespace convserve::cpu {

// Convolution as matrix products whose rows are found through a table of addresses, so that
// strides, dilations and padding cost no copies.
class DirectKernel : public Kernel {
 public:
  DirectKernel(const ConvGeometry& geometry, FusedEpilogue epilogue, PackedFilters filters,
               const Machine& machine);

  std::string name() const override;
  int64_t scratch_bytes() const override;
  const PackedWeights* weights() const override { return filters_.packed.get(); }
  void run(const KernelArguments& arguments) const override;

  void pack(const ConvGeometry& geometry) { filters_.pack(geometry, machine_); }

  // The time that it is expected to take on this input, as a share of that on one without zeros.
  double cost_on(const float* input) const;

 private:
  // The outputs along one axis that use the same taps: all of them, unless it is transposed.
  struct AxisPhase {
    struct Tap {
      int64_t number;
      // Output i of the phase reads input i * input_step + offset, which exists for these i.
      int64_t offset;
      Interval inside;
    };

    int64_t first;
    int64_t step;
    int64_t count;
    int64_t input_step;
    std::vector<Tap> taps;
  };

  struct Phase {
    AxisPhase rows;
    AxisPhase columns;
    std::vector<int64_t> taps;
  };

  // How a team of some size cuts up the work: the pixels into blocks, and the filter blocks into
  // sets. Each pair of those is one item.
  struct Cut {
    int64_t blocks;
    int64_t pixels;
    int64_t sets;
  };

  // One thread's block of pixels, and where each of them reads for each tap.
  struct Table {
    int64_t* pixels;
    const float** sources;
    // The most pixels that it holds.
    int64_t pitch;
    int64_t count = 0;
    // Its first pixel's place in the phase.
    int64_t first = 0;
    // Of this thread in this run.
    bool is_first = true;
  };

  static std::vector<AxisPhase> phases_along(const ConvAxis& axis, bool is_transposed);
  // A tile's pixels are mostly in the cache already.
  bool looks_ahead() const { return filters_stay_ && !machine_.is_for_a_tile; }
  void join_columns();
  void join_rows();
  void choose_samples();
  Cut cut_for(int64_t threads, bool is_sparse) const;
  int64_t table_bytes(const Cut& cut) const;
  int64_t thread_bytes(const Cut& cut) const;
  void gather_pixels(const float* from, int64_t count, float* to) const;
  void stage(Team team, const float* input, float* staged) const;
  void fill_table(const float* input, const Phase& phase, int64_t block, Table& table) const;
  void fill_run(const float* image, const Phase& phase, int64_t y, Interval columns,
                const float** sources, int64_t pitch) const;
  Lookahead next_block(const Phase& phase, const Table& table, const BoundEpilogue& epilogue) const;
  PixelTable pixel_table(const Phase& phase, const Table& table) const;
  // Returns the blocks that it leaves to the dense product.
  std::span<const FilterBlock> multiply_sparse(const PixelTable& pixels, const Nonzeros& nonzeros,
                                               double density, std::span<const FilterBlock> set,
                                               const BoundEpilogue& epilogue) const;

  const Machine machine_;
  const ConvGeometry given_;
  // As it is computed, which may be on a padded copy of the input.
  ConvGeometry geometry_;
  int64_t staged_bytes_ = 0;
  const FusedEpilogue epilogue_;
  PackedFilters filters_;
  const std::vector<FilterBlock> filter_blocks_;
  const Microkernels::Family<IgemmArguments>& igemms_;
  std::vector<Phase> phases_;
  // Whether all of them stay in cache.
  bool filters_stay_ = false;
  std::vector<float> padding_;
  // Where it looks for zeros in the input. Empty for a layer that cannot gain from them.
  std::vector<int64_t> samples_;
};

}  // namespace convserve::cpu
