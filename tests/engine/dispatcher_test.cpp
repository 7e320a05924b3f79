#include <future>
#include <latch>
#include <thread>

#include "base/text.h"
#include "engine/engine.h"
#include "engine/model_control.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

using Batches = std::map<int64_t, uint64_t>;

class Dispatching : public testing::Test {
 protected:
  void start(int threads = 1, std::optional<int64_t> buffer_bytes = std::nullopt) {
    engine = std::make_unique<Engine>(EngineOptions{
        .device = {.devices = "cpu", .threads = threads}, .max_queue_bytes = buffer_bytes});
    serve("holder", "");
  }

  // It doubles its input.
  void serve(const std::string& name, const std::string& config, const std::string& op = "Mul") {
    const ModelText model{
        text("y = {}(x, k)", op), {{"x", noise({1, 1, 2, 2})}}, {{"k", filled({1, 1, 1, 1}, 2)}}};
    folder.write(name + "/1/model.onnx", model.serialize());
    if (!config.empty()) folder.write(name + "/config.pbtxt", config);
    engine->serve(source_at(folder.path() / name));
  }

  std::future<Reply> send(const std::string& model, const Tensor& x) const {
    std::promise<Reply> promise;
    std::future<Reply> future = promise.get_future();
    engine->infer({.model = model, .inputs = {WireTensor::of("x", x)}},
                  [promise = std::move(promise)](Reply reply) mutable {
                    promise.set_value(std::move(reply));
                  });
    return future;
  }

  // A small reply is sent by the executor that computed it, so this keeps all of them until the
  // result goes.
  std::shared_ptr<void> hold_device() const {
    const auto released = std::make_shared<std::latch>(1);
    // The caller sends it instead if the run ends before infer() returns, and then tries again.
    for (bool is_held = false; !is_held;) {
      std::promise<bool> promise;
      std::future<bool> outcome = promise.get_future();
      engine->infer({.model = "holder", .inputs = {WireTensor::of("x", noise({1, 1, 1, 1}))}},
                    [promise = std::move(promise), released,
                     caller = std::this_thread::get_id()](const Reply& /*reply*/) mutable {
                      const bool is_executor = std::this_thread::get_id() != caller;
                      promise.set_value(is_executor);
                      if (is_executor) released->wait();
                    });
      is_held = outcome.get();
    }
    return {nullptr, [released](void*) { released->count_down(); }};
  }

  // Queues a request for each shape, and returns how many runs there were of each batch size.
  Batches run_together(const std::string& model, const std::vector<Shape>& shapes) const {
    std::vector<std::future<Reply>> replies;
    replies.reserve(shapes.size());
    {
      const std::shared_ptr<void> held = hold_device();
      for (const Shape& shape : shapes)
        replies.push_back(send(model, filled(shape, static_cast<double>(replies.size()))));
    }
    for (size_t i = 0; i < shapes.size(); ++i) {
      EXPECT_TRUE(is_close(replies[i].get().value().outputs[0].tensor(),
                           filled(shapes[i], 2 * static_cast<double>(i))));
    }
    Batches batches;
    for (const auto& [size, runs] :
         engine->repository().find(model, "").metrics->statistics().runs_by_batch_size)
      batches[size] = runs.count;
    return batches;
  }

  TemporaryFolder folder;
  std::unique_ptr<Engine> engine;
};

Shape one_sample() { return {1, 1, 8, 8}; }

TEST_F(Dispatching, MergesRequestsByShapeUpToMaxBatchSize) {
  start();
  serve("net", "max_batch_size: 8 dynamic_batching {}");
  EXPECT_EQ(
      run_together(
          "net",
          {{3, 1, 8, 8}, {1, 1, 9, 8}, {4, 1, 8, 8}, {1, 1, 9, 8}, {2, 1, 8, 8}, one_sample()}),
      (Batches{{7, 1}, {2, 1}, {3, 1}}));
}

TEST_F(Dispatching, MakesBatchesOfPowersOfTwoWithoutAConfig) {
  start();
  serve("net", "");
  ASSERT_TRUE(send("net", noise(one_sample())).get());
  EXPECT_EQ(run_together("net", std::vector(7, one_sample())), (Batches{{4, 1}, {2, 1}, {1, 2}}));
}

TEST_F(Dispatching, MakesNoBatchThatWouldLeaveAnExecutorIdle) {
  start(8);
  serve("net", "");
  ASSERT_TRUE(send("net", noise(one_sample())).get());
  EXPECT_EQ(run_together("net", std::vector(8, one_sample())), (Batches{{1, 9}}));
}

TEST_F(Dispatching, MakesNoBatchForAConfigWithoutABatchAxis) {
  start();
  serve("net", R"(input { name: "x" dims: [-1, 1, -1, -1] })");
  ASSERT_TRUE(send("net", noise(one_sample())).get());
  EXPECT_EQ(run_together("net", std::vector(3, one_sample())), (Batches{{1, 4}}));
}

// Planning needs the store of packed weights, which this test keeps locked.
TEST_F(Dispatching, AnswersOtherModelsAndOtherShapesWhileAShapeIsPlanned) {
  start();
  serve("net", "", "Conv");
  for (const char* model : {"net", "holder"}) ASSERT_TRUE(send(model, noise(one_sample())).get());
  std::future<Reply> unplanned;
  engine->devices().all()[0]->weights().get(noise({1}), "held", 4, [&](std::byte* /*packed*/) {
    unplanned = send("net", noise({1, 1, 5, 5}));
    for (const char* model : {"net", "holder"}) EXPECT_TRUE(send(model, noise(one_sample())).get());
    EXPECT_EQ(unplanned.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  });
  EXPECT_TRUE(unplanned.get());
}

// A result of 4,000 bytes is held until its reply is dropped, and there is room for two.
TEST_F(Dispatching, LetsAnAcceptedRequestWaitForRoomForItsResult) {
  start(1, 9000);
  const Tensor x = noise({1, 1, 10, 100});
  std::optional<Reply> first = send("holder", x).get();
  const Reply second = send("holder", x).get();
  std::future<Reply> third = send("holder", x);
  ASSERT_TRUE(send("holder", noise(one_sample())).get());
  EXPECT_EQ(third.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  first.reset();
  EXPECT_TRUE(third.get());
}

class DecoderMemories : public testing::Test {
 protected:
  std::shared_ptr<ByteBudget> budget = std::make_shared<ByteBudget>(100, "buffers", "--flag");
  Claim first{budget};
  Claim second{budget};
  DecoderMemory memory{*budget};
};

TEST_F(DecoderMemories, WaitForADecoderThatWillEnd) {
  std::shared_ptr<void> held = memory.reserve(first, {60, 5, false});
  EXPECT_TRUE(fails_with([&] { memory.reserve(second, {101, 0, false}); },
                         {"needs at least 101 B", "--flag"}));
  std::future<int64_t> used = std::async(std::launch::async, [&] {
    const std::shared_ptr<void> own = memory.reserve(second, {60, 5, false});
    return budget->used();
  });
  held.reset();
  EXPECT_EQ(used.get(), 70);
  EXPECT_EQ(budget->used(Use::Inputs), 10);
  EXPECT_EQ(budget->used(Use::Decoders), 0);
}

TEST_F(DecoderMemories, RefuseRatherThanWaitForAClient) {
  const std::shared_ptr<void> held = memory.reserve(first, {60, 0, true});
  EXPECT_TRUE(fails_with([&] { memory.reserve(second, {60, 0, false}); }, {"try again"}));
}

}  // namespace
}  // namespace convserve::test
