#pragma once

#include "backends/cpu/conv/packed_filters.h"
#include "backends/cpu/simd/integer_microkernels.h"

namespace convserve::cpu {

// A layer on bytes, cut into filter blocks. A block's `offset` counts the lanes of those before it.
//
// The kernels multiply the inputs as they are by the weights less their zero point. The padding
// holds the input's zero point, whose share is then taken off each sum as a whole.
class IntegerLayer {
 public:
  // One product in a sum: a tap, and an input among those that the block reads. Without a tap, its
  // weight is zero.
  struct Term {
    std::optional<int32_t> tap;
    int32_t input = 0;
  };

  IntegerLayer(const ConvGeometry& given, std::shared_ptr<const Encodings> encodings,
               const IntegerMicrokernels& microkernels);

  const Quantization& input() const { return *encodings_->input(0); }
  const Quantization& weights() const { return *encodings_->input(1); }
  // The size of the largest weight, and whether all of them fit in a signed byte.
  int32_t largest_weight() const { return std::max(-least_weight_, greatest_weight_); }
  bool has_byte_weights() const {
    return least_weight_ >= INT8_MIN && greatest_weight_ <= INT8_MAX;
  }
  // The fastest that are exact for these weights.
  const IntegerProducts& products() const;
  // For example "int8-direct:AVX2".
  std::string kernel_name(std::string_view method, const IntegerProducts& used) const;

  // What one step of an output channel's sums stands for.
  double sum_scale(int64_t channel) const;
  // Less its zero point. `input` counts within the group.
  int32_t weight(int64_t channel, int64_t input, int64_t tap) const;
  // One pixel of the input's region.
  std::vector<uint8_t> padding() const;
  // None if the geometry's channels start or end inside a block.
  std::span<const FilterBlock> blocks_in_region() const;

  // Writes [term / slots][lane][term % slots], and each lane's sum of its weights. `Weight` is
  // int8_t or int16_t.
  template <class Weight>
  void pack_block(const FilterBlock& block, std::span<const Term> terms, int64_t slots, Weight* to,
                  int32_t* sums) const;
  // From those sums for all lanes: what to start from if `centre` has been taken off the inputs.
  std::vector<int32_t> corrections(const int32_t* sums, int32_t centre) const;
  // For the WeightStore.
  std::string packing_key(std::string_view method) const;

  ConvGeometry geometry;
  const IntegerMicrokernels& simd;
  // The input channels that a block reads. Narrow groups share a block, with zeros between them.
  int64_t depth;
  std::vector<FilterBlock> blocks;
  int64_t lanes = 0;

 private:
  int64_t weight_position(int64_t channel) const {
    return geometry.is_transposed ? channel % geometry.outputs : channel;
  }

  std::shared_ptr<const Encodings> encodings_;
  int32_t least_weight_;
  int32_t greatest_weight_;
};

}  // namespace convserve::cpu
