#pragma once

#include "backends/cpu/conv/winograd_tiles.h"
#include "backends/cpu/integer/epilogue.h"

namespace convserve::cpu {

// 3x3 convolution of bytes with a quarter of the multiplications, in 16-bit words. Unlike
// Winograd's convolution in floats it is exact, so its sums are the very ones that IntegerDirect
// gives.
//
// Transformed filters take eight times the room, so a large layer's are made as they are needed.
class IntegerWinograd : public Kernel {
 public:
  static bool can_run(const IntegerLayer& layer);
  IntegerWinograd(IntegerLayer layer, IntegerEpilogue epilogue, const Machine& machine);

  bool is_faster() const;
  void pack();

  std::string name() const override { return layer_.kernel_name("winograd", layer_.simd.words); }
  int64_t scratch_bytes() const override;
  const PackedWeights* weights() const override { return packed_.get(); }
  void run(const KernelArguments& arguments) const override;

 private:
  // How a team of some size cuts up the tiles.
  struct Blocks {
    int64_t count;
    int64_t tiles;
  };

  // One thread's part of the scratch memory, and the block that it holds.
  struct Workspace {
    // [product][tile][input]
    Matrix<std::byte> inputs;
    // [product][tile][lane]
    Matrix<int32_t> products;
    // [tile][pixel][lane]
    int32_t* sums;
    std::byte* filters;
    int64_t* pixels;
    // Each tile's first product.
    const std::byte** sources;
    // [run of exact steps][tile][product]
    int32_t* terms;
    int64_t tiles = 0;
  };

  Blocks cut_into_blocks(int64_t threads) const;
  int64_t filters_pitch(const FilterBlock& block) const;
  int64_t packed_bytes(const FilterBlock& block) const;
  int64_t runs_with_terms() const;
  int64_t sums_offset() const;
  int64_t terms_offset(const FilterBlock& block, int64_t step) const;
  void pack_block(int64_t number, std::span<const IntegerLayer::Term> terms,
                  std::byte* packed) const;
  std::array<int64_t, 7> workspace_parts(int64_t tiles) const;
  int64_t workspace_bytes(int64_t tiles) const;
  Workspace workspace(std::byte* scratch, int64_t tiles) const;
  void transform_inputs(const uint8_t* input, Interval tiles, Workspace& work) const;
  void multiply(const FilterBlock& block, Interval steps, const Workspace& work) const;
  void compute(const KernelArguments& arguments, const FilterBlock& block,
               const Workspace& work) const;

  const IntegerLayer layer_;
  const IntegerEpilogue epilogue_;
  const Machine machine_;
  const WinogradTiles tiles_;
  const std::vector<uint8_t> padding_;
  // A step is a pair of input channels. The sums over `exact_steps_` of them cannot be too large.
  const int64_t steps_;
  const int64_t slice_steps_;
  int64_t exact_steps_;
  // Of a tile's inputs, and of its sums.
  int64_t depth_bytes_;
  int64_t sums_pitch_;
  bool keeps_filters_;
  bool is_crosswise_;
  std::shared_ptr<const PackedWeights> packed_;
  std::vector<int32_t> corrections_;
};

}  // namespace convserve::cpu
