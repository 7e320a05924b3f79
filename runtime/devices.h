#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/device.h"

namespace convserve {

struct DeviceOptions {
  std::string devices = "auto";
  // Without these, what the host or its cgroup offers decides.
  std::optional<int> threads;
  std::optional<int64_t> memory_limit;
  std::string precision = "fp32";
  // Or "onednn", which leaves out our own convolutions and products.
  std::string cpu_kernels = "auto";
  // Or "compiled" or "off": which of cuDNN's engines may take a convolution with its epilogue.
  std::string gpu_fusion = "ready";
  int64_t shard_min_pixels = int64_t{1} << 22;
  // Whether a GPU must pass the self-test to be opened.
  bool checks_gpus = true;
};

class Devices {
 public:
  explicit Devices(const DeviceOptions& options);

  const std::vector<Device*>& all() const { return all_; }

  // Why `auto` chose the CPU; empty if it did not.
  const std::string& why_no_gpu() const { return why_no_gpu_; }

  // Whether a request with these inputs is for all of the devices together.
  bool shards(const std::vector<TensorType>& inputs) const;
  // Each set of devices that it may be given.
  std::vector<std::vector<Device*>> choices(const std::vector<TensorType>& inputs) const;

 private:
  std::vector<std::unique_ptr<Device>> owned_;
  std::vector<Device*> all_;
  int64_t shard_min_pixels_;
  std::string why_no_gpu_;
};

}  // namespace convserve
