#pragma once

#include <memory>

#include "backends/device.h"

// The CPU's kernels. arrange_channels_last() gives the layouts that compile() may then assume, and
// compile() returns null for a form that it does not cover. All take float32. Identity, Cast,
// Recurrence and the gathers take other types too, and Pool, Resize, Reduce and those that move
// elements take uint8.

namespace convserve::cpu {

struct Context;
class LoopNest;
using KernelPointer = std::unique_ptr<Kernel>;

KernelPointer compile(const Conv& op, const KernelRequest& request, Context& context);
KernelPointer compile(const ConvTranspose& op, const KernelRequest& request, Context& context);
KernelPointer compile(const MatMul& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Recurrence& op, const KernelRequest& request, Context& context);

KernelPointer compile(const Identity& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Cast& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Unary& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Binary& op, const KernelRequest& request, Context& context);
KernelPointer compile(const ScaleShift& op, const KernelRequest& request, Context& context);

KernelPointer compile(const Pool& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Resize& op, const KernelRequest& request, Context& context);
KernelPointer compile(const GridSample& op, const KernelRequest& request, Context& context);

KernelPointer compile(const Reduce& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Moments& op, const KernelRequest& request, Context& context);
KernelPointer compile(const LayerNorm& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Softmax& op, const KernelRequest& request, Context& context);

KernelPointer compile(const Pad& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Tile& op, const KernelRequest& request, Context& context);
KernelPointer compile(const DepthToSpace& op, const KernelRequest& request, Context& context);
KernelPointer compile(const SpaceToDepth& op, const KernelRequest& request, Context& context);
KernelPointer compile(const Gather& op, const KernelRequest& request, Context& context);
KernelPointer compile(const GatherElements& op, const KernelRequest& request, Context& context);
// For element-wise operators on the integers and booleans that detectors select with.
KernelPointer compile_typed_map(const KernelRequest& request);
KernelPointer compile_nearest(const Resize& op, const KernelRequest& request);
// For elements of four bytes.
KernelPointer compile_transposition(const LoopNest& loop);
KernelPointer compile_arg_extreme(const Reduce& op, DType input, int64_t outer, int64_t length,
                                  int64_t inner);

}  // namespace convserve::cpu
