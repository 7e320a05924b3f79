#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "base/error.h"
#include "tests/fuzz/targets.h"

// libFuzzer's entry points. scripts/fuzz names the target, and the folder for its seeds.

namespace {

convserve::test::FuzzTarget target;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) convserve::reject("{} is not set", name);
  return value;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const std::vector<convserve::test::FuzzTarget> targets = convserve::test::fuzz_targets();
  const auto found =
      std::ranges::find(targets, variable("FUZZ_TARGET"), &convserve::test::FuzzTarget::name);
  if (found == targets.end()) convserve::reject("there is no such target");
  target = *found;
  int number = 0;
  for (const std::string& seed : target.seeds()) {
    std::ofstream(convserve::text("{}/seed-{}", variable("FUZZ_CORPUS"), number++),
                  std::ios::binary)
        << seed;
  }
  return 0;
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target.accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}
