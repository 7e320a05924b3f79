#include "runtime/selftest.h"

#include <iostream>

#include "cli/commands.h"
#include "runtime/watchdog.h"

namespace convserve {
namespace {

// At once, so that a crash or a hang shows which case it was in.
void print_row(std::string_view device, std::string_view name, std::string_view error,
               std::string_view result) {
  std::cout << text("{:8}  {:26}  {:>14}  {}\n", device, name, error, result) << std::flush;
}

}  // namespace

int run_selftest(DeviceOptions options) {
  options.checks_gpus = false;
  const Devices devices(options);
  const Watchdog watchdog(devices.all(), options.gpu.timeout_seconds);
  if (!devices.why_no_gpu().empty())
    std::cerr << "testing the CPU, since " << devices.why_no_gpu() << '\n';
  for (const std::string& warning : devices.warnings()) std::cerr << "warning: " << warning << '\n';
  print_row("device", "case", "relative error", "result");
  int passes = 0;
  int failures = 0;
  for (Device* device : devices.all()) {
    selftest(*device, [&](const SelftestResult& result) {
      print_row(device->name(), result.name, text("{:.1e}", result.error),
                result.failure.empty() ? "ok" : "FAILED: " + result.failure);
      ++(result.failure.empty() ? passes : failures);
    });
  }
  std::cout << text("\n{} passed, {} failed\n", passes, failures);
  return failures == 0 ? 0 : 1;
}

}  // namespace convserve
