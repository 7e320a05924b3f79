#pragma once

#include <memory>

#include "backends/cpu/conv/conv_geometry.h"
#include "backends/cpu/conv/fused_epilogue.h"
#include "backends/cpu/conv/machine.h"

namespace convserve::cpu {

// For one filter on each channel, and for groups so narrow that a matrix product would waste its
// vectors or its time on finding its inputs. A group has as many outputs as inputs.
class DepthwiseKernel : public Kernel {
 public:
  DepthwiseKernel(const ConvGeometry& geometry, FusedEpilogue epilogue, const Machine& machine);

  static bool can_run(const ConvGeometry& geometry, const Microkernels& simd);

  std::string name() const override;
  const PackedWeights* weights() const override { return packed_.get(); }
  void run(const KernelArguments& arguments) const override;

  void pack(const ConvGeometry& geometry);

 private:
  int64_t filter_floats() const;
  void compute(const float* input, Interval rows, Interval columns,
               const BoundEpilogue& epilogue) const;

  const Machine machine_;
  const ConvGeometry geometry_;
  const FusedEpilogue epilogue_;
  const Microkernels::Depthwise function_;
  std::shared_ptr<const PackedWeights> packed_;
};

}  // namespace convserve::cpu
