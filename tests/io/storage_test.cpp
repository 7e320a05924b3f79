#include <algorithm>
#include <future>
#include <random>

#include "io/spool.h"
#include "io/stored_tensor.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

constexpr int64_t kPage = Spool::kPageBytes;

std::vector<std::byte> page_of(int64_t number) {
  return std::vector<std::byte>(kPage, static_cast<std::byte>(number));
}

TEST(StoredTensor, GivesBackWhatWasWrittenInAnyTwoOrdersAndAnyPieces) {
  const TemporaryFolder folder;
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 engine(seed);
    const Tensor original = counting({2, 3, 5, seed == 0 ? 20'000 : 7});
    AxisOrder on_disk = row_major_order(4);
    AxisOrder on_wire = on_disk;
    std::ranges::shuffle(on_disk, engine);
    std::ranges::shuffle(on_wire, engine);
    const StoredTensor stored(original.type(), on_disk, SpillFolder(folder.path()).create_file(),
                              10);
    for (int64_t done = 0; done < original.size();) {
      const auto count = 1 + static_cast<int64_t>(engine() % (original.size() - done));
      std::vector<std::byte> piece(4 * count);
      StoredTensor(original).read_as(on_wire, 4 * done, piece);
      stored.write_as(on_wire, 4 * done, piece);
      done += count;
    }
    EXPECT_EQ(stored.read(whole_box(original.shape())).bytes(), original.bytes());
    const int64_t width = original.shape()[3];
    const auto first = static_cast<double>((28 * width) + 3);
    EXPECT_EQ(stored.samples({1, 2}).read({{0, 1}, {2, 3}, {3, 4}, {2, 4}}).reals(),
              (std::vector{first, first + 1}));
  }
}

TEST(Spool, PacesAWriterAndTouchesNoDiskWhileBothGoInOrder) {
  constexpr int64_t kPages = 200;
  Spool spool(kPages * kPage, SpillFolder("/no/such/folder"));
  auto writer = std::async(std::launch::async, [&] {
    for (int64_t page = 0; page < kPages; ++page) {
      spool.wait_until_writable();
      spool.write(page * kPage, page_of(page));
      spool.publish((page + 1) * kPage);
    }
  });
  std::vector<std::byte> bytes(kPage);
  for (int64_t page = 0; page < kPages; ++page) {
    spool.read(page * kPage, bytes);
    EXPECT_TRUE(bytes == page_of(page));
    spool.discard_before((page + 1) * kPage);
  }
  writer.get();
}

TEST(Spool, OverflowsToAFileWithoutANameForAReaderThatComesBack) {
  constexpr int64_t kPages = Spool::kPagesInMemory + 3;
  const TemporaryFolder folder;
  Spool spool(kPages * kPage, SpillFolder(folder.path()));
  bool is_woken = false;
  EXPECT_FALSE(spool.is_readable(spool.size(), [&] { is_woken = true; }));
  for (int64_t page = 0; page < kPages; ++page) {
    EXPECT_TRUE(spool.is_writable({}) && !is_woken);
    spool.write(page * kPage, page_of(page));
    spool.publish((page + 1) * kPage);
  }
  EXPECT_TRUE(is_woken);
  EXPECT_EQ(spool.bytes_written_to_disk(), 3 * kPage);
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  std::vector<std::byte> bytes(kPage);
  for (int64_t page = kPages; page-- > 0;) {
    spool.read(page * kPage, bytes);
    EXPECT_TRUE(bytes == page_of(page));
  }
}

TEST(Spool, ClaimsPagesAsTheyArriveAndSpillsThoseThatHaveNoRoom) {
  const TemporaryFolder folder;
  const auto buffers = std::make_shared<ByteBudget>(2 * kPage, "buffers", "--flag");
  Spool spool(3 * kPage, SpillFolder(folder.path(), INT64_MAX, buffers));
  EXPECT_EQ(buffers->used(), 0);
  const Tensor sent = noise({3 * kPage / 4});
  spool.write(0, std::as_bytes(std::span(sent.bytes())));
  spool.publish(3 * kPage);
  EXPECT_EQ(buffers->used(Use::Streams), 2 * kPage);
  EXPECT_EQ(spool.bytes_written_to_disk(), kPage);
  std::string received(3 * kPage, '\0');
  spool.read(0, std::as_writable_bytes(std::span(received)));
  EXPECT_TRUE(received == sent.bytes());
  spool.discard_before(3 * kPage);
  EXPECT_EQ(buffers->used(), 0);
}

TEST(Spool, PassesAnErrorToWhoeverWaits) {
  Spool spool(10, SpillFolder());
  auto reader = std::async(std::launch::async, [&] {
    std::array<std::byte, 4> bytes{};
    spool.read(0, bytes);
  });
  spool.abort({Code::Cancelled, "the client went"});
  EXPECT_TRUE(fails_with([&] { reader.get(); }, {"the client went"}));
}

TEST(SpillFolder, IsRefusedBeforeAnyWorkIfItLacksRoom) {
  const TemporaryFolder folder;
  EXPECT_TRUE(fails_with([&] { SpillFolder(folder.path()).require_room(int64_t{1} << 60); },
                         {"free", "--spill-dir"}));
}

}  // namespace
}  // namespace convserve::test
