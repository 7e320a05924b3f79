#include "runtime/selftest.h"

#include <iostream>

#include "cli/commands.h"
#include "cli/table.h"

namespace convserve {

int run_selftest(DeviceOptions options) {
  options.checks_gpus = false;
  const Devices devices(options);
  if (!devices.why_no_gpu().empty())
    std::cerr << "testing the CPU, since " << devices.why_no_gpu() << '\n';
  std::vector<std::vector<std::string>> rows = {{"device", "case", "relative error", "result"}};
  size_t failures = 0;
  for (Device* device : devices.all()) {
    for (const SelftestResult& result : selftest(*device)) {
      rows.push_back({device->name(), result.name, text("{:.1e}", result.error),
                      result.failure.empty() ? "ok" : "FAILED: " + result.failure});
      if (!result.failure.empty()) ++failures;
    }
  }
  std::cout << format_table(rows, "<<><")
            << text("\n{} passed, {} failed\n", rows.size() - 1 - failures, failures);
  return failures == 0 ? 0 : 1;
}

}  // namespace convserve
