#include <prometheus/collectable.h>
#include <prometheus/text_serializer.h>

#include <future>
#include <latch>
#include <thread>

#include "base/text.h"
#include "engine/engine.h"
#include "tests/support/nvidia/simulated_library.h"

// A server on simulated GPUs that fail or hang. The tests make the watchdog's seconds pass.

namespace convserve::test {
namespace {

// Far longer than the tests, so that the watchdog's own ticks never reach it.
constexpr int64_t kTimeout = 100'000;

void wait_until_awaited(const Stream& stream) {
  while (!stream.oldest_wait()) std::this_thread::yield();
}

class FailedGpu : public testing::Test {
 protected:
  static constexpr int64_t kSmall = 8;
  static constexpr int64_t kSharded = 100;

  FailedGpu() { engine.serve(source_at(folder.write("net.onnx", model.serialize()))); }
  void TearDown() override { SimulatedCuda::resume(); }

  Stream& stream(int index) const { return engine.devices().all()[index]->stream(); }

  std::future<Reply> send(const Tensor& input) {
    std::promise<Reply> promise;
    auto future = promise.get_future();
    engine.infer({.model = "net", .inputs = {WireTensor::of("x", input)}},
                 [promise = std::move(promise)](Reply reply) mutable {
                   promise.set_value(std::move(reply));
                 });
    return future;
  }

  std::future<Reply> send(int64_t height) { return send(noise({1, 2, height, 12})); }

  void expect_right(int64_t height) {
    model.inputs[0].second = noise({1, 2, height, 12});
    const Reply reply = send(model.inputs[0].second).get();
    ASSERT_TRUE(reply) << reply.error().what();
    EXPECT_TRUE(is_close(reply->outputs[0].tensor(), model.judge()[0]));
  }

  static std::string failure_of(std::future<Reply> future) {
    const Reply reply = future.get();
    return reply ? "" : text("{} {}", name_of(reply.error().code()), reply.error().what());
  }

  void expect_one_report_of_the_first_gpu(const std::string& reason) {
    for (int second = 0; second < 3; ++second) engine.watchdog().tick();
    const std::string log = testing::internal::GetCapturedStderr();
    const std::string line =
        "device cuda:0 has failed, and gets no more work until the process is restarted: " + reason;
    EXPECT_TRUE(log.contains(line)) << log;
    EXPECT_EQ(log.find("device cuda:"), log.rfind("device cuda:")) << log;
    EXPECT_FALSE(engine.is_live());
    const std::string page =
        prometheus::TextSerializer().Serialize(engine.metrics().collectable()->Collect());
    EXPECT_TRUE(page.contains(R"(convserve_device_healthy{device="cuda:0"} 0)")) << page;
    EXPECT_TRUE(page.contains(R"(convserve_device_healthy{device="cuda:1"} 1)")) << page;
  }

  SimulatedLibrary library;
  TemporaryFolder folder;
  ModelText model = two_layers();
  Engine engine{{.device = {.devices = "cuda:0,cuda:1,cuda:1",
                            .threads = 1,
                            .gpu = {.timeout_seconds = kTimeout},
                            .shard_min_pixels = 1000,
                            .checks_gpus = false,
                            .gpu_library = &library}}};
};

TEST_F(FailedGpu, IsLoggedOnceAndRoutedAroundAfterAStickyError) {
  expect_right(kSmall);
  expect_right(kSharded);
  EXPECT_TRUE(engine.is_live());
  testing::internal::CaptureStderr();
  SimulatedCuda::break_gpu(simulated_index(0));
  EXPECT_TRUE(failure_of(send(kSmall)).starts_with("INTERNAL"));
  expect_right(kSmall);
  const int64_t copies = SimulatedCuda::counts().peer_copies;
  expect_right(kSharded);
  EXPECT_GT(SimulatedCuda::counts().peer_copies, copies);
  expect_one_report_of_the_first_gpu("CUDA cannot recover from");
}

TEST_F(FailedGpu, IsTreatedLikewiseWhenItHangs) {
  expect_right(kSmall);
  testing::internal::CaptureStderr();
  SimulatedCuda::hang_gpu(simulated_index(0));
  std::future<Reply> stuck = send(kSmall);
  while (!stream(0).is_broken()) engine.watchdog().tick();
  EXPECT_TRUE(failure_of(std::move(stuck)).contains("has not answered"));
  expect_right(kSmall);
  expect_right(kSharded);
  expect_one_report_of_the_first_gpu("it has not answered for 100000 s");
}

TEST_F(FailedGpu, LeavesRequestsUnavailableWhenNoOtherIsLeft) {
  for (const int index : {0, 1, 2}) stream(index).abandon("it is on fire");
  for (const int64_t height : {kSmall, kSharded}) {
    const std::string failure = failure_of(send(height));
    EXPECT_TRUE(failure.starts_with("UNAVAILABLE") && failure.contains("on fire")) << failure;
  }
}

TEST_F(FailedGpu, IsNotOneThatIsIdleOrSlow) {
  for (int64_t second = 0; second <= kTimeout; ++second) engine.watchdog().tick();
  for (int request = 0; request < 3; ++request) {
    SimulatedCuda::hang_gpu(simulated_index(0));
    std::future<Reply> slow = send(kSmall);
    wait_until_awaited(stream(0));
    for (int64_t second = 0; second < kTimeout / 2; ++second) engine.watchdog().tick();
    SimulatedCuda::resume();
    EXPECT_EQ(failure_of(std::move(slow)), "");
  }
  EXPECT_TRUE(engine.is_live());
}

// The simulation fails the test if the copy writes memory that was freed.
TEST_F(FailedGpu, KeepsTheMemoryThatItMayYetWriteAfterAHang) {
  const std::vector<Device*>& devices = engine.devices().all();
  const View row = View::row_major({DType::UInt8, {64}});
  Buffer own = devices[0]->memory().allocate(64);
  Buffer peers = devices[1]->memory().allocate(64);
  SimulatedCuda::hang_gpu(simulated_index(0));
  stream(0).upload(own.get(), 64, [](std::byte* data) { std::fill_n(data, 64, std::byte{1}); });
  stream(0).copy(row, own.get(), row, peers.get());
  stream(0).abandon("it hangs");
  EXPECT_TRUE(fails_with([&] { synchronize({devices[0]}); }, {"it hangs"}));
  const std::byte* const written = peers.get();
  own.reset();
  peers.reset();
  SimulatedCuda::resume();
  EXPECT_EQ(*written, std::byte{1});
}

// As a launch is once the GPU's queue is full.
class StuckKernel : public Kernel {
 public:
  std::string name() const override { return "stuck"; }
  void run(const KernelArguments& /*arguments*/) const override { released.wait(); }

  mutable std::latch released{1};
};

TEST_F(FailedGpu, FailsLivenessThoughTheThreadThatFeedsItIsStuck) {
  StuckKernel kernel;
  const std::jthread feeder([&] { stream(0).launch({.kernel = &kernel}); });
  wait_until_awaited(stream(0));
  Watchdog patient(engine.devices().all(), 0);
  for (int64_t second = 0; second <= kTimeout; ++second) patient.tick();
  EXPECT_TRUE(engine.is_live());
  for (int64_t second = 0; second <= kTimeout; ++second) engine.watchdog().tick();
  EXPECT_FALSE(engine.is_live());
  kernel.released.count_down();
}

}  // namespace
}  // namespace convserve::test
