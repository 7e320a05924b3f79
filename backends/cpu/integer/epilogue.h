#pragma once

#include "backends/cpu/integer/layer.h"
#include "backends/cpu/integer/real_steps.h"

namespace convserve::cpu {

// Takes a layer's sums through its bias and its epilogue to its output. Channels count from the
// first of the output's region.
//
// The usual epilogues, which are none at all and a residual, are a Requantization, which a
// microkernel can apply in its registers. Any other goes step by step.
class IntegerEpilogue {
 public:
  static bool can_address(const KernelRequest& request);
  IntegerEpilogue(const KernelRequest& request, const IntegerLayer& layer);

  bool is_requantization() const { return !steps_; }
  bool has_residual() const { return residual_input_.has_value(); }
  Requantization requantization(const KernelArguments& arguments, int64_t channel) const;
  std::span<const float> multipliers() const { return multipliers_; }
  std::span<const float> biases() const { return biases_; }

  // `sums` has a row for each of the patch's pixels, with a pitch of at most kSpareChannels.
  void finish(const KernelArguments& arguments, Matrix<const int32_t> sums,
              const Patch& patch) const;
  // Once a patch is finished. It is quicker on many channels at once.
  void apply_table(const KernelArguments& arguments, const Patch& patch) const;

 private:
  // Returns the unit that the sums must be scaled to, if a Requantization can do all of the steps.
  std::optional<float> fit_residual(const KernelRequest& request,
                                    std::span<const EpilogueStep> steps, size_t input);
  bool stays_within_32_bits(const IntegerLayer& layer) const;
  void add_steps(const KernelRequest& request, std::span<const EpilogueStep> steps, size_t input);

  const IntegerMicrokernels& simd_;
  std::shared_ptr<const Encodings> encodings_;
  int64_t pitch_;
  EncodedOutput output_;
  std::vector<float> multipliers_;
  std::vector<float> biases_;
  Requantization requantization_{};
  std::optional<size_t> residual_input_;
  std::optional<RealSteps> steps_;
};

}  // namespace convserve::cpu
