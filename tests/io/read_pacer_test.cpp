#include "io/read_pacer.h"

#include "tests/support/models.h"

namespace convserve::test {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kMiB = 1 << 20;

class ReadPacing : public testing::Test {
 protected:
  void add(int count) {
    for (; count > 0; --count) {
      pacer.add([this](ReadPacer::Turn turn) { started.push_back(turn); }, now);
    }
  }

  void finish_first(int64_t bytes) {
    const ReadPacer::Turn turn = started.front();
    started.pop_front();
    pacer.finish(turn, bytes, now);
  }

  ReadPacer pacer{256 * kMiB, kMiB / 4};
  Clock::time_point now;
  std::deque<ReadPacer::Turn> started;
};

TEST_F(ReadPacing, KeepsWhatArrivesWithinHalfOfTheLimit) {
  add(100);
  EXPECT_EQ(started.size(), 8);
  for (int done = 0; done < 100; ++done) {
    ASSERT_FALSE(started.empty());
    now += 1s;
    finish_first(40 * kMiB);
    EXPECT_LE(started.size(), std::max(7 - done, 3));
  }
}

TEST_F(ReadPacing, LetsManySlowSendersOfSmallMessagesStart) {
  for (int i = 0; i < 100; ++i) {
    add(1);
    finish_first(1000);
  }
  add(100);
  EXPECT_EQ(started.size(), 16);
  for (int i = 0; i < 6; ++i) pacer.poll(now += 30ms);
  EXPECT_EQ(started.size(), 100);
}

TEST_F(ReadPacing, StopsWaitingForSendersThatAreSilent) {
  add(200);
  pacer.poll(now += 1900ms);
  EXPECT_EQ(started.size(), 8);
  pacer.poll(now += 200ms);
  EXPECT_EQ(started.size(), 200);
  add(1);
  EXPECT_EQ(started.size(), 201);
}

TEST_F(ReadPacing, RefusesMoreThanTheirWindowsHaveRoomFor) {
  add(8 + 257);
  EXPECT_TRUE(fails_with([&] { add(1); }, {"257 messages", "--max-queue-bytes"}));
}

}  // namespace
}  // namespace convserve::test
