#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/conv/lookahead.h"
#include "backends/device.h"

namespace convserve::cpu {

// A layer's bias and epilogue, with the addresses of one call, as the microkernels apply them.
class BoundEpilogue {
 public:
  const Destination& destination() const { return destination_; }
  // Those pixels of the output and the residual, unless that would fetch much else.
  void look_ahead(int64_t first_pixel, int64_t pixels, Lookahead& lookahead) const;
  // For sums that are not yet complete.
  const Destination& unfinished() const { return unfinished_; }
  bool has_late_steps() const { return !late_steps_.empty(); }
  void apply_late_steps(const Patch& patch) const {
    if (has_late_steps()) simd_->apply_late_steps(late_steps_, destination_, patch);
  }

 private:
  friend class FusedEpilogue;

  const Microkernels* simd_ = nullptr;
  Destination destination_{};
  Destination unfinished_{};
  int64_t channels_ = 0;
  std::vector<LateStep> late_steps_;
};

// The same without addresses, as a kernel keeps it.
class FusedEpilogue {
 public:
  // None if the microkernels lack one of its steps, or cannot address the output or a residual.
  static std::optional<FusedEpilogue> of(const KernelRequest& request, const Microkernels& simd);

  bool has_late_steps() const { return unbound_.has_late_steps(); }
  BoundEpilogue bind(const KernelArguments& arguments) const;

 private:
  explicit FusedEpilogue(const Microkernels& simd) { unbound_.simd_ = &simd; }

  bool add(const Unary& op);
  bool add(const Binary& op, size_t input, const KernelRequest& request);

  BoundEpilogue unbound_;
  bool clamps_ = false;
  std::vector<float> zero_bias_;
  std::optional<size_t> bias_input_;
  // A layer's own bias comes whole, even for some of its channels.
  int64_t first_bias_ = 0;
  std::optional<size_t> residual_input_;
  // For each of the late steps.
  std::vector<std::optional<size_t>> late_inputs_;
};

}  // namespace convserve::cpu
