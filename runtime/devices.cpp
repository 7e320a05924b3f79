#include "runtime/devices.h"

#include "backends/cpu/cpu_device.h"
#include "backends/host.h"
#include "graph/error.h"
#include "graph/text.h"

namespace convserve {

std::unique_ptr<Device> open_device(const DeviceOptions& options) {
  const std::string name = options.devices == "auto" ? "cpu" : options.devices;
  if (name != "cpu" && name != "cpu:0") {
    fail(Code::Unimplemented,
         "--devices {}: this version runs on one CPU device; use auto, cpu or cpu:0",
         in_quotes(name));
  }
  if (options.precision != "fp32") {
    fail(Code::Unimplemented, "--precision {}: the CPU computes in fp32 only",
         in_quotes(options.precision));
  }
  const HostResources host = HostResources::detect();
  return cpu::make_device(name, options.threads.value_or(host.threads),
                          options.memory_limit.value_or(host.memory_bytes / 5 * 4));
}

}  // namespace convserve
