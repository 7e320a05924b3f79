#include "backends/executors.h"

#include <sched.h>

#include <latch>
#include <set>
#include <thread>

#include "tests/support/models.h"

namespace convserve::test {
namespace {

TEST(Teams, GiveOutEveryItemOnce) {
  Executors executors({.count = 9});
  for (const int64_t count : {0, 1, 8, 9, 10, 1000}) {
    std::vector<int> visits(count);
    executors.compute({0, 9}, [&](Team team) {
      team.share_out(count, [&](Team::Cursor& cursor) {
        while (const std::optional<int64_t> item = cursor.next()) ++visits[*item];
      });
      team.for_ranges(count, 1 << 20, [&](int64_t begin, int64_t end) {
        for (; begin < end; ++begin) ++visits[begin];
      });
    });
    EXPECT_EQ(visits, std::vector(count, 2));
  }
}

TEST(Teams, WakeFewThreadsForLittleWork) {
  EXPECT_EQ(Team(64).for_work(1000).size(), 1);
  EXPECT_EQ(Team(64).for_work(1 << 15).size(), 4);
  EXPECT_EQ(Team(64).for_work(1 << 30).size(), 64);
}

// The thread with item 0 goes on only when all of the others are done, its own range's included.
TEST(Teams, TakeOverTheItemsOfAThreadThatIsHeldUp) {
  constexpr int kItems = 100;
  Executors executors({.count = 2});
  std::latch others(kItems - 1);
  executors.compute({0, 2}, [&](Team team) {
    team.share_out(kItems, [&](Team::Cursor& cursor) {
      while (const std::optional<int64_t> item = cursor.next())
        *item == 0 ? others.wait() : others.count_down();
    });
  });
  EXPECT_TRUE(others.try_wait());
}

TEST(Teams, HaveAllOfTheirThreadsAtOnceWhateverTheMachineHas) {
  Executors executors({.count = 12});
  std::latch all(12);
  std::vector<std::jthread> leaders;
  for (const int threads : {1, 3, 8}) {
    leaders.emplace_back([&, threads] {
      executors.compute({0, threads}, [&](Team team) {
        team.share_out(threads, [&](Team::Cursor& /*cursor*/) { all.arrive_and_wait(); });
      });
    });
  }
  leaders.clear();
  EXPECT_EQ(executors.in_use(), 0);
  EXPECT_GT(executors.busy_seconds(), 0);
}

TEST(Executors, KeepTheirThreadsOnOneNodeAndThenLetThemGo) {
  const auto allowed = [] {
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    return CPU_COUNT(&set);
  };
  const int before = allowed();
  const int processor = sched_getcpu();
  Executors executors({.count = 2, .nodes = {{processor}}});
  std::latch both(2);
  executors.compute({0, 2}, [&](Team team) {
    team.share_out(2, [&](Team::Cursor& /*cursor*/) {
      both.arrive_and_wait();
      EXPECT_EQ(allowed(), 1);
      EXPECT_EQ(sched_getcpu(), processor);
    });
  });
  EXPECT_EQ(allowed(), before);
}

}  // namespace
}  // namespace convserve::test
