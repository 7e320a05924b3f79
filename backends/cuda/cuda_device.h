#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backends/cuda/gpu.h"
#include "backends/device.h"

namespace convserve::cuda {

// Choices that change a device's speed and memory, and not what it computes.
struct Tuning {
  Fusion fusion = Fusion::Ready;
  // If not given: channels first for true float32, and last for tensor cores.
  std::optional<Layout> layout;
  Heuristic heuristic = Heuristic::A;
  // For an engine of cuDNN. If not given: a sixteenth of the memory limit, up to 1 GiB.
  std::optional<int64_t> most_workspace;
  // The pinned host memory that one run's transfers should stay within. Larger ones are split.
  int64_t pinned_bytes = INT64_MAX;
};

// `precision` is the one that the GPU was opened with.
std::unique_ptr<Device> make_device(std::string name, const std::shared_ptr<Gpu>& gpu,
                                    Precision precision, int64_t memory_limit,
                                    const Tuning& tuning = {});

}  // namespace convserve::cuda
