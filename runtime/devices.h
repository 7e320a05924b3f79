#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/device.h"
#include "io/byte_budget.h"

namespace convserve {

namespace cuda {
class Library;
}  // namespace cuda

// The --gpu-* settings.
struct GpuSettings {
  // Or "compiled" or "off": which of cuDNN's engines may take a convolution with its epilogue.
  std::string fusion = "ready";
  // Or "nchw" or "nhwc".
  std::string layout = "auto";
  // Or "b".
  std::string heuristic = "a";
  std::optional<int64_t> workspace;
  bool uses_graphs = true;
  bool uses_memory_pool = true;
  bool uses_peer_copies = true;
  int64_t timeout_seconds = 60;
};

struct DeviceOptions {
  std::string devices = "auto";
  // Without these, what the host or its cgroup offers decides.
  std::optional<int> threads;
  std::optional<int64_t> memory_limit;
  // For each CPU device. Without it, their number follows the load.
  std::optional<int> executors;
  std::string precision = "fp32";
  // Or "onednn", which leaves out our own convolutions and products.
  std::string cpu_kernels = "auto";
  GpuSettings gpu;
  int64_t shard_min_pixels = int64_t{1} << 22;
  // Whether a GPU must pass the self-test to be opened.
  bool checks_gpus = true;
  // What the GPUs' pinned memory counts against; make_buffer_budget()'s default if it is null.
  std::shared_ptr<ByteBudget> host_buffers;
  // Stands in for NVIDIA's libraries, if it is set.
  const cuda::Library* gpu_library = nullptr;
};

// For requests' and replies' buffers. The default is a fifth of the host's or cgroup's memory.
std::shared_ptr<ByteBudget> make_buffer_budget(std::optional<int64_t> limit = std::nullopt);

// The devices that the process computes on, opened from its options. It also says which of them a
// request of some size may use. They last as long as this does.
class Devices {
 public:
  explicit Devices(const DeviceOptions& options);

  const std::vector<Device*>& all() const { return all_; }
  // Those that are not broken. Throws Unavailable if there is none.
  std::vector<Device*> usable() const;

  // Why `auto` chose the CPU; empty if it did not.
  const std::string& why_no_gpu() const { return why_no_gpu_; }
  // Whatever makes them slower than the machine should allow.
  const std::vector<std::string>& warnings() const { return warnings_; }

  // Whether a request with these inputs is for all of the usable devices together.
  bool shards(const std::vector<TensorType>& inputs) const;
  // Each set of devices that it may be given.
  std::vector<std::vector<Device*>> choices(const std::vector<TensorType>& inputs) const;

 private:
  std::vector<std::unique_ptr<Device>> owned_;
  std::vector<Device*> all_;
  int64_t shard_min_pixels_;
  std::string why_no_gpu_;
  std::vector<std::string> warnings_;
};

}  // namespace convserve
