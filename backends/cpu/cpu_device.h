#pragma once

#include <memory>
#include <string>

#include "backends/device.h"
#include "backends/executors.h"

namespace convserve::cpu {

// Who computes convolutions and products. With BFloat16 it is oneDNN, on inputs and weights that
// are rounded to that type. Quantised layers stay ours, except with OneDnn.
enum class Layers : uint8_t { Fastest, OneDnn, BFloat16 };

// Whether the processor has instructions for it. On other AVX-512 ones, oneDNN emulates them.
bool has_bfloat16();

std::unique_ptr<Device> make_device(std::string name, const HostThreads& threads,
                                    int64_t memory_limit, Layers layers = Layers::Fastest);

// For example "oneDNN 3.13.4".
std::string library_version();

}  // namespace convserve::cpu
