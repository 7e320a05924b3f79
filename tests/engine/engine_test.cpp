#include <atomic>
#include <future>
#include <thread>

#include "base/text.h"
#include "engine/model_control.h"
#include "tests/support/models.h"

// Many threads at once on the queues and the repository, without gRPC, so that ThreadSanitizer sees
// every lock.

namespace convserve::test {
namespace {

class EngineThreads : public testing::TestWithParam<std::string> {
 protected:
  EngineThreads() {
    write_version(1);
    folder.write("models/net/config.pbtxt",
                 "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 200 }");
    engine = std::make_unique<Engine>(
        EngineOptions{.device = {.devices = GetParam(), .threads = 6, .shard_min_pixels = 400},
                      .plan_cache_size = 3,
                      .max_queue_size = 6,
                      .cache_folder = folder.path() / "cache"});
    control = std::make_unique<ModelControl>(
        *engine,
        ControlOptions{.repository = folder.path() / "models", .mode = ControlMode::Explicit});
    control->start();
  }

  // Version n multiplies by n.
  void write_version(int version) const {
    const ModelText model{
        "y = Mul(x, k)", {{"x", noise({1, 1, 2, 2})}}, {{"k", filled({}, version)}}};
    folder.write(text("models/net/{}/model.onnx", version), model.serialize());
  }

  std::optional<Error> order(void (ModelControl::*command)(std::string, ModelControl::Done)) {
    std::promise<std::optional<Error>> promise;
    auto result = promise.get_future();
    (*control.*command)("net", [promise = std::move(promise)](std::optional<Error> error) mutable {
      promise.set_value(std::move(error));
    });
    return result.get();
  }

  // Every fifth request is malformed, and every seventh is cancelled on its way.
  void send(int number) {
    const Shape shape = {1, 1, number % 3 == 0 ? 24 : 4, 17 + (number % 2)};
    Request request{.model = "net", .inputs = {WireTensor::of("x", filled(shape, number))}};
    const bool is_bad = number % 5 == 0;
    if (is_bad) request.inputs[0].shape[1] = 2;
    const auto is_cancelled = std::make_shared<std::atomic<bool>>();
    request.check_wanted = [is_cancelled] {
      if (*is_cancelled) fail(Code::Cancelled, "cancelled");
    };
    std::promise<Reply> promise;
    auto future = promise.get_future();
    engine->infer(std::move(request), [promise = std::move(promise)](Reply reply) mutable {
      promise.set_value(std::move(reply));
    });
    if (number % 7 == 0) {
      *is_cancelled = true;
      engine->recheck_requests();
    }
    check(future.get(), shape, number, is_bad, *is_cancelled);
  }

  void check(const Reply& reply, const Shape& shape, int number, bool is_bad, bool is_cancelled) {
    if (reply) {
      EXPECT_FALSE(is_bad);
      EXPECT_TRUE(
          is_close(reply->outputs[0].tensor(), filled(shape, number * std::stoi(reply->version))));
      ++answered;
      return;
    }
    const Error& error = reply.error();
    const bool is_absent = error.code() == Code::NotFound || error.code() == Code::Unavailable;
    EXPECT_TRUE((is_bad && error.code() == Code::InvalidArgument) ||
                (is_cancelled && error.code() == Code::Cancelled) ||
                std::string_view(error.what()).contains("already waiting") ||
                (may_be_absent && is_absent))
        << error.what();
  }

  // Runs `change(round)` between stretches of load.
  void under_load(const std::function<void(int)>& change) {
    std::vector<std::jthread> clients;
    clients.reserve(9);
    for (int first = 0; first < 8; ++first) {
      clients.emplace_back([this, first](const std::stop_token& stop) {
        for (int number = first; !stop.stop_requested(); ++number) send(number % 1000);
      });
    }
    clients.emplace_back([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        EXPECT_FALSE(control->index().empty());
        EXPECT_TRUE(engine->is_live());
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    });
    for (int round = 0; round < 8; ++round) {
      for (const int enough = answered + 40; answered < enough && !HasFailure();) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      change(round);
    }
  }

  TemporaryFolder folder;
  std::unique_ptr<Engine> engine;
  std::unique_ptr<ModelControl> control;
  std::atomic<int> answered = 0;
  bool may_be_absent = false;
};

TEST_P(EngineThreads, LoseNoRequestToASwapOrABrokenVersion) {
  ASSERT_FALSE(order(&ModelControl::load));
  under_load([&](int round) {
    folder.write(text("models/net/{}/model.onnx", round + 2), "half");
    EXPECT_TRUE(order(&ModelControl::load));
    write_version(round + 2);
    EXPECT_FALSE(order(&ModelControl::load));
  });
  const ModelEntry last = engine->repository().find("net", "");
  EXPECT_EQ(last.version, "9");
  EXPECT_TRUE(last.ready_model()->merges_requests);
}

TEST_P(EngineThreads, AnswerRightlyWhileTheModelComesAndGoes) {
  ASSERT_FALSE(order(&ModelControl::load));
  may_be_absent = true;
  under_load([&](int /*round*/) {
    EXPECT_FALSE(order(&ModelControl::unload));
    EXPECT_FALSE(order(&ModelControl::load));
  });
}

INSTANTIATE_TEST_SUITE_P(OnOneAndTwoDevices, EngineThreads, testing::Values("cpu", "cpu:0,cpu:1"),
                         [](const auto& instance) { return std::to_string(instance.index + 1); });

}  // namespace
}  // namespace convserve::test
