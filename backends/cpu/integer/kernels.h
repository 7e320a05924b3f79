#pragma once

#include "backends/cpu/conv/machine.h"
#include "backends/device.h"

// The CPU's kernels for quantised bytes, apart from those that it shares with floats.

namespace convserve::cpu {

// For a Conv, ConvTranspose or MatMul with Encodings. The second is null if the first is false.
bool has_integer_layer(const KernelRequest& request, const Machine& machine);
std::unique_ptr<Kernel> choose_integer_layer(const KernelRequest& request, const Machine& machine);

// For Quantize, Dequantize and Lookup, and for a Unary, Binary or ScaleShift with Encodings.
std::unique_ptr<Kernel> compile_byte_map(const KernelRequest& request,
                                         const IntegerMicrokernels& simd);

}  // namespace convserve::cpu
