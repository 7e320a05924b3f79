#include "base/workers.h"

#include <gtest/gtest.h>

#include <latch>

namespace convserve::test {
namespace {

TEST(Workers, LetNoOwnersBacklogHoldUpAnother) {
  std::string order;
  std::latch all_posted(1);
  {
    Workers workers(1);
    workers.post([&] { all_posted.wait(); });
    for (const std::string task : {"a1", "a2", "a3", "b1", "b2", "c1"})
      workers.post([&order, task] { order += task; }, task.substr(0, 1));
    all_posted.count_down();
  }
  EXPECT_EQ(order, "a1b1c1a2b2a3");
}

}  // namespace
}  // namespace convserve::test
