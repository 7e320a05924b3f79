#include <gtest/gtest.h>

#include <random>

#include "tests/fuzz/targets.h"

namespace convserve::test {
namespace {

// Most changes keep the length, since a Protocol Buffer rarely survives any other.
std::string damaged(std::string bytes, std::mt19937& engine) {
  for (unsigned changes = 1 + (engine() % 3); changes > 0 && !bytes.empty(); --changes) {
    const size_t at = engine() % bytes.size();
    switch (engine() % 8) {
      case 0: bytes.erase(at, engine() % 8); break;
      case 1: bytes.insert(at, bytes.substr(engine() % bytes.size(), engine() % 16)); break;
      case 2: bytes[at] = static_cast<char>(engine()); break;
      case 3: bytes[at] = bytes[engine() % bytes.size()]; break;
      case 4: bytes[at] = 0; break;
      default: bytes[at] = static_cast<char>(bytes[at] + (engine() % 7) - 3);
    }
  }
  return bytes;
}

class DamagedInput : public testing::TestWithParam<FuzzTarget> {};

TEST_P(DamagedInput, IsAcceptedOrRefusedWithoutBlamingTheProgram) {
  constexpr unsigned kRuns = 3000;
  const FuzzTarget& target = GetParam();
  const std::vector<std::string> seeds = target.seeds();
  unsigned accepted = 0;
  for (unsigned run = 0; run < kRuns; ++run) {
    std::mt19937 engine(run);
    const std::string bytes = damaged(seeds[run % seeds.size()], engine);
    EXPECT_NO_THROW(accepted += target.accepts(bytes) ? 1 : 0) << "run " << run;
  }
  EXPECT_GT(accepted, kRuns / 100);
  EXPECT_LT(accepted, kRuns);
}

INSTANTIATE_TEST_SUITE_P(EveryReader, DamagedInput, testing::ValuesIn(fuzz_targets()),
                         [](const auto& instance) { return instance.param.name; });

}  // namespace
}  // namespace convserve::test
