#pragma once

#include <memory>

#include "backends/cpu/conv/machine.h"
#include "backends/device.h"

// Chooses among our own convolutions and products, from a layer's geometry alone. They need
// constant weights, and take any pitches between pixels.

namespace convserve::cpu {

// `memory_limit` is the device's.
// Of the second level.
int64_t core_cache_bytes();
Machine describe_machine(int threads, int64_t memory_limit, WeightStore& weights);

bool has_conv_kernel(const KernelRequest& request, const Machine& machine);
// Null for what is left to oneDNN.
std::unique_ptr<Kernel> choose_conv_kernel(const KernelRequest& request, const Machine& machine);

}  // namespace convserve::cpu
