#include "backends/weight_store.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

TEST(DeviceMemory, RefusesWhatPassesItsLimit) {
  DeviceMemory memory(1000, allocate_host_pages);
  Buffer first = memory.allocate(600);
  EXPECT_TRUE(fails_with([&] { memory.allocate(401); }, {"401 B", "--device-memory-limit"}));
  first.reset();
  EXPECT_EQ(memory.used(), 0);
  EXPECT_EQ(memory.peak(), 600);
}

TEST(DeviceMemory, ReusesALeaseAndGivesItUpWhenRoomIsNeeded) {
  DeviceMemory memory(1000, allocate_host_pages);
  const std::byte* first = memory.lease(800).get();
  EXPECT_EQ(memory.lease(100).get(), first);
  EXPECT_EQ(memory.used(), 800);
  const Buffer weights = memory.allocate(900);
  EXPECT_EQ(memory.used(), 900);
}

// More than one mapping's worth, in pieces of which some are given back in between.
TEST(HostPages, StayApartWhenTheirNeighboursAreFreed) {
  std::vector<std::pair<Buffer, int64_t>> held;
  for (int round = 0; round < 12; ++round) {
    for (const int64_t bytes : {1, 4097, 7 << 20, 17 << 20}) {
      const Buffer pages = allocate_host_pages(bytes);
      EXPECT_EQ(pages.get()[0] | pages.get()[bytes - 1], std::byte{0});
      pages.get()[0] = pages.get()[bytes - 1] = static_cast<std::byte>(held.size() + 1);
      if (round % 3 != 0) held.emplace_back(pages, bytes);
    }
  }
  for (size_t i = 0; i < held.size(); ++i) {
    const auto& [pages, bytes] = held[i];
    EXPECT_EQ(pages.get()[0], static_cast<std::byte>(i + 1));
    EXPECT_EQ(pages.get()[bytes - 1], static_cast<std::byte>(i + 1));
  }
}

TEST(WeightStore, PacksEachLayoutOnceAndDropsWhatIsUnused) {
  DeviceMemory memory(1000, allocate_host_pages);
  WeightStore store(memory);
  const Tensor weights = noise({4});
  int packings = 0;
  const auto get = [&](const std::string& layout) {
    return store.get(weights, layout, 16, [&](std::byte*) { ++packings; });
  };
  {
    const auto held = get("blocked");
    EXPECT_EQ(get("blocked"), held);
    EXPECT_NE(get("plain"), held);
    EXPECT_EQ(packings, 2);
    EXPECT_EQ(memory.used(), 16);
  }
  EXPECT_EQ(memory.used(), 0);
}

}  // namespace
}  // namespace convserve::test
