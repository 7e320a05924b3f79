#include <future>
#include <semaphore>

#include "backends/cuda/pinned_pool.h"
#include "io/byte_budget.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

constexpr int64_t kKiB = 1024;

class PinnedMemory : public testing::Test {
 protected:
  std::shared_ptr<void> claim(int64_t bytes) {
    auto part = std::make_shared<Claim>(host);
    try {
      part->grow(Use::Pinned, bytes);
    } catch (const Error&) {
      refusals.release();
      throw;
    }
    return part;
  }

  std::counting_semaphore<> refusals{0};
  std::shared_ptr<ByteBudget> host = std::make_shared<ByteBudget>(1024 * kKiB, "buffers", "--flag");
  std::shared_ptr<cuda::PinnedBudget> budget = std::make_shared<cuda::PinnedBudget>(
      [this](int64_t bytes) { return claim(bytes); }, 256 * kKiB);
  cuda::PinnedPool pool{budget, allocate_host_pages};
};

TEST_F(PinnedMemory, CountsWhatIsInUseAndWhatIsKept) {
  Buffer small = pool.take(100 * kKiB);
  Buffer large = pool.take(513 * kKiB);
  EXPECT_EQ(host->used(), (112 + 640) * kKiB);
  const std::byte* const address = small.get();
  small.reset();
  large.reset();
  EXPECT_EQ(host->used(), 112 * kKiB);
  EXPECT_EQ(pool.take(110 * kKiB).get(), address);
}

TEST_F(PinnedMemory, GivesUpIdleBlocksBeforeItRefuses) {
  pool.take(256 * kKiB);
  const Buffer all = pool.take(1024 * kKiB);
  EXPECT_EQ(host->used(), 1024 * kKiB);
  EXPECT_TRUE(fails_with([&] { pool.take(1); }, {"pinned memory", "raise --flag"}));
}

TEST_F(PinnedMemory, WaitsForWhatAnotherGpusTurnWillGiveBack) {
  cuda::PinnedPool other(budget, allocate_host_pages);
  Buffer in_flight = other.take(768 * kKiB);
  std::shared_ptr<void> turn = budget->expect_return();
  auto taken = std::async(std::launch::async, [&] { return pool.take(512 * kKiB); });
  refusals.acquire();
  in_flight.reset();
  turn.reset();
  const Buffer buffer = taken.get();
  EXPECT_EQ(host->used(), 512 * kKiB);
}

}  // namespace
}  // namespace convserve::test
