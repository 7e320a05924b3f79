#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "backends/memory.h"
#include "graph/tensor.h"

namespace convserve {

struct PackedWeights {
  // Held so that its address, which is part of the key, is not reused.
  Tensor source;
  Buffer buffer;
  int64_t bytes = 0;
};

// One device's packed weights. Kernels of every plan share them, and they go with the last kernel.
class WeightStore {
 public:
  explicit WeightStore(DeviceMemory& memory) : memory_(memory) {}

  // `layout` identifies the packed form. `pack` is called only if the store lacks it.
  std::shared_ptr<const PackedWeights> get(const Tensor& source, const std::string& layout,
                                           int64_t bytes,
                                           const std::function<void(std::byte*)>& pack);

 private:
  DeviceMemory& memory_;
  std::mutex mutex_;
  std::map<std::pair<const std::byte*, std::string>, std::weak_ptr<const PackedWeights>> entries_;
};

}  // namespace convserve
