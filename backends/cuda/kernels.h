#pragma once

#include <functional>
#include <memory>

#include "backends/cuda/conv_engines.h"
#include "backends/cuda/walks.h"
#include "backends/device.h"

// The GPU's kernels. Each turns its request into functors and library calls when it runs.
namespace convserve::cuda {

struct Context {
  Gpu& gpu;
  WeightStore& weights;
  ConvEngines& engines;
  DType convolution_dtype;
  Layout layout;
};

using KernelPointer = std::unique_ptr<Kernel>;

// A kernel's tensors, at the addresses of one run.
class Call {
 public:
  Call(const std::vector<Operand>& inputs, const View& output, const KernelArguments& arguments)
      : inputs_(inputs), output_(output), arguments_(arguments) {}

  bool has(size_t i) const { return i < inputs_.size() && inputs_[i].is_present; }
  Located input(size_t i) const { return {inputs_[i].view, arguments_.inputs[i]}; }
  // One of [C], as a tensor with the output's axes would be broadcast against it.
  Located per_channel(size_t i) const;
  Located output() const { return {output_, arguments_.output}; }
  std::byte* scratch(int64_t offset) const;

 private:
  const std::vector<Operand>& inputs_;
  const View& output_;
  const KernelArguments& arguments_;
};

// Lays out a kernel's scratch memory, with the alignment that cuDNN wants.
class Scratch {
 public:
  static constexpr int64_t kAlignment = 256;

  // Returns the offset for Call::scratch().
  int64_t take(int64_t bytes) {
    return std::exchange(used_, used_ + (ceil_divide(bytes, kAlignment) * kAlignment));
  }
  int64_t bytes() const { return used_ > 0 ? used_ + kAlignment : 0; }

 private:
  int64_t used_ = 0;
};

KernelPointer make_kernel(std::string name, const KernelRequest& request,
                          std::function<void(const Call&)> run, const Scratch& scratch = {},
                          std::shared_ptr<const PackedWeights> weights = nullptr);

void append_epilogue(MapChain& chain, const Epilogue& epilogue, const Call& call);

// For the operators that only move elements, and so have views of their own in a plan.
KernelPointer compile_copy(const KernelRequest& request, Context& context);

KernelPointer compile(const Conv& op, const KernelRequest& request, Context& context);
KernelPointer compile(const ConvTranspose& op, const KernelRequest& request, Context& context);
KernelPointer compile(const MatMul& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Recurrence& op, const KernelRequest& request, Context& context);

KernelPointer compile(const Unary& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Binary& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Where& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Cast& op, const KernelRequest& request, Context& context);
KernelPointer compile(const ScaleShift& op, const KernelRequest& request, Context& context);

KernelPointer compile(const Pool& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Resize& op, const KernelRequest& request, Context& context);
KernelPointer compile_nearest(const Resize& op, const KernelRequest& request, Context& context);
KernelPointer compile(const GridSample& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Pad& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Tile& op, const KernelRequest& request, Context& context);
KernelPointer compile(const DepthToSpace& op, const KernelRequest& request, Context& context);
KernelPointer compile(const SpaceToDepth& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Gather& op, const KernelRequest& request, Context& context);
KernelPointer compile(const GatherElements& op, const KernelRequest& request, Context& context);
KernelPointer compile(const TopK& op, const KernelRequest& request, Context& context);

KernelPointer compile(const Reduce& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Moments& op, const KernelRequest& request, Context& context);
KernelPointer compile(const InstanceNorm& op, const KernelRequest& request, Context& context);
KernelPointer compile(const LayerNorm& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Softmax& op, const KernelRequest& request, Context& context);

}  // namespace convserve::cuda
