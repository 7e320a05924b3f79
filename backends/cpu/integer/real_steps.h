#pragma once

#include <vector>

#include "backends/cpu/simd/integer_microkernels.h"
#include "backends/device.h"

// Element-wise work on quantised tensors is done on floats, a few at a time, which stay in the
// first-level cache between being read and being written.

namespace convserve::cpu {

constexpr int64_t kFloatsAtOnce = 1024;

// Without its address, which each call gives. `quantization` is null for floats.
Elements describe_elements(const Quantization* quantization, int64_t pitch, int64_t step);

// A tensor that is written as floats, or as bytes.
class EncodedOutput {
 public:
  // `channels` are those of the region, and matter only if each has its own scale.
  EncodedOutput(const Quantization* quantization, int64_t pitch, Interval channels = {});

  ElementsOut at(std::byte* data) const;

 private:
  ElementsOut unbound_{};
  std::vector<float> scales_;
  std::vector<int16_t> zero_points_;
};

class RealSteps {
 public:
  explicit RealSteps(const IntegerMicrokernels& simd) : simd_(&simd) {}

  void add(const Unary& op);
  // Its right operand is that one of the kernel's inputs.
  void add(BinaryKind kind, size_t input, const Elements& operand);

  // `values` has a row for each of the patch's pixels, and at most kFloatsAtOnce in all.
  void apply(std::span<const std::byte* const> inputs, const Patch& patch,
             Matrix<float> values) const;

 private:
  struct Step {
    LateStep function;
    std::optional<size_t> input;
    Elements operand;
  };

  const IntegerMicrokernels* simd_;
  const Microkernels* activations_ = &best_microkernels();
  std::vector<Step> steps_;
};

// 0, 1, 2 and so on, for a Patch of neighbouring pixels. There are kFloatsAtOnce.
const int64_t* counted_pixels();

}  // namespace convserve::cpu
