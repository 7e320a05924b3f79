#pragma once

#include "backends/cpu/conv/fused_epilogue.h"
#include "backends/cpu/conv/packed_filters.h"
#include "backends/cpu/conv/winograd_tiles.h"

namespace convserve::cpu {

// 3x3 convolution with a quarter of the multiplications.
//
// Filters are transformed as they are needed, not ahead of time. That costs a few percent, but they
// take a quarter of the memory, and on small maps reading them is what takes the time.
//
// The transforms mix a tile's 6x6 inputs, so each output's rounding error follows the largest of
// them, even one that the output does not read. A tile whose inputs differ widely in size, or hold
// a NaN or an infinity, is therefore computed directly.
class WinogradKernel : public Kernel {
 public:
  WinogradKernel(const ConvGeometry& geometry, const FusedEpilogue& epilogue,
                 const PackedFilters& filters, const Machine& machine);

  static bool can_run(const ConvGeometry& geometry, const PackedFilters& filters, int64_t lanes);
  // The time that it is expected to take, as a share of direct convolution's.
  double cost() const;

  std::string name() const override;
  int64_t scratch_bytes() const override;
  const PackedWeights* weights() const override { return filters_.packed.get(); }
  void run(const KernelArguments& arguments) const override;

  void pack(const ConvGeometry& geometry) { filters_.pack(geometry, machine_); }

 private:
  // How a team of some size cuts up the tiles.
  struct Blocks {
    int64_t count;
    int64_t tiles;
  };

  // What one thread needs for one call, with its part of the scratch memory.
  struct Workspace {
    const BoundEpilogue& epilogue;
    int64_t block_tiles;
    float* inputs;
    float* filters;
    float* sums;
    // For each tile, its 6x6 input pixels and its 4x4 output pixels.
    const float** sources;
    int64_t* pixels;
    // For each filter block, whether `filters` holds it.
    bool* is_kept;
    // For each tile, whether the transforms are accurate on it.
    bool* is_even;
  };

  Blocks cut_into_blocks(int64_t threads) const;
  int64_t inputs_pitch(int64_t block_tiles) const;
  int64_t sums_pitch(int64_t block_tiles) const;
  int64_t filters_pitch() const;
  std::array<int64_t, 7> workspace_parts(int64_t block_tiles) const;
  int64_t workspace_bytes(int64_t block_tiles) const;
  Workspace workspace(std::byte* own, int64_t block_tiles, const BoundEpilogue& epilogue) const;
  void locate(const float* input, Interval tiles, const Workspace& work) const;
  void transform_inputs(int64_t tiles, int64_t first_input, const Workspace& work) const;
  const float* transformed_filters(int64_t filter_block, Interval depths,
                                   const Workspace& work) const;
  Lookahead next_pixels(const float* input, Interval tiles, const BoundEpilogue& epilogue) const;
  void multiply(int64_t tiles, int64_t filter_block, const Workspace& work,
                Lookahead& pixels) const;
  void write_outputs(int64_t tiles, const FilterBlock& filter_block, const Workspace& work) const;
  void compute_directly(int64_t tile, const FilterBlock& filter_block, const Workspace& work) const;

  const Machine machine_;
  const ConvGeometry geometry_;
  const FusedEpilogue epilogue_;
  PackedFilters filters_;

  const WinogradTiles tiles_;
  // Whether each thread transforms all of the filters once, and not each slice for each block.
  bool keeps_filters_ = false;
  // The input channels whose filters are transformed at a time.
  int64_t chunk_ = 1;
  std::vector<float> padding_;
};

}  // namespace convserve::cpu
