#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backends/device.h"

namespace convserve {

struct DeviceOptions {
  std::string devices = "auto";
  // Without these, what the host or its cgroup offers decides.
  std::optional<int> threads;
  std::optional<int64_t> memory_limit;
  std::string precision = "fp32";
};

std::unique_ptr<Device> open_device(const DeviceOptions& options);

}  // namespace convserve
