#include <deque>
#include <future>

#include "backends/cuda/cuda_device.h"
#include "backends/cuda/nvidia/health.h"
#include "base/text.h"
#include "runtime/program.h"
#include "runtime/run.h"
#include "tests/support/forced_splits.h"
#include "tests/support/nvidia/simulated_library.h"
#include "tests/support/random_models.h"

// The back end's own streams, relays, graphs and peer copies, on a simulation of CUDA's runtime.

namespace convserve::test {
namespace {

// The indices are SimulatedCuda's. One may repeat, for two devices on one card.
class Cards {
 public:
  Cards(const std::vector<int>& indices, unsigned seed, int64_t relay_bytes = 1 << 16,
        bool stages_copies = false)
      : library_(seed) {
    library_.relay_bytes = relay_bytes;
    for (const int index : indices) {
      const auto gpu = library_.open(index - 1, cuda::Precision::Fp32, {});
      for (const int peer : indices) {
        if (stages_copies) gpu->stage_copies_with(peer - 1);
      }
      owned_.push_back(
          cuda::make_device(text("cuda:{}", index), gpu, cuda::Precision::Fp32, 1 << 30));
      devices.push_back(owned_.back().get());
    }
  }

  std::shared_ptr<const Plan> whole_plan(const ModelText& model) const {
    return std::make_shared<const Plan>(model.plan(*devices[0]));
  }

  std::vector<Device*> devices;

 private:
  SimulatedLibrary library_;
  std::vector<std::unique_ptr<Device>> owned_;
};

TEST(SimulatedCuda, ShardsRandomGraphsThroughRelaysOfAnySize) {
  const std::vector<std::vector<int>> machines = {{1}, {1, 2}, {1, 1}, {3, 2, 1}};
  const std::unique_ptr<Device> cpu = make_device("cpu");
  int64_t peer_copies = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 engine(seed);
    const ModelText model = random_model(engine);
    SCOPED_TRACE(text("seed {}:{}", seed, model.nodes));
    const Cards cards(machines[seed % machines.size()], seed, int64_t{1024} << (seed % 7),
                      /*stages_copies=*/seed >= 40);
    const std::vector<Tensor> want = model.run(*cpu);
    const std::vector<Tensor> got =
        run_to_end(split_plan(model, cards.devices, 1 << 13), model.input_values());
    for (size_t i = 0; i < want.size(); ++i) EXPECT_TRUE(is_seamless(got[i], want[i]));
    peer_copies += SimulatedCuda::counts().peer_copies;
  }
  EXPECT_GT(peer_copies, 0);
}

TEST(SimulatedCuda, TransfersOneBandWhileItComputesAnother) {
  const Cards cards({1}, 0);
  const ModelText model = two_layers(200);
  const auto plan = split_plan(model, cards.devices, 4096);
  EXPECT_TRUE(is_close(run_to_end(plan, model.input_values())[0], model.judge()[0]));
  EXPECT_GT(SimulatedCuda::counts().early_uploads, 0);
  EXPECT_GT(SimulatedCuda::counts().late_downloads, 0);
}

TEST(SimulatedCuda, ReplaysAGraphOnNewInputs) {
  const Cards cards({1}, 0);
  ModelText model = two_layers();
  const auto plan = cards.whole_plan(model);
  for (int request = 0; request < 4; ++request) {
    model.inputs[0].second = noise(model.inputs[0].second.shape());
    EXPECT_TRUE(is_close(run_to_end(plan, model.input_values())[0], model.judge()[0]));
    EXPECT_EQ(SimulatedCuda::counts().graph_launches, request);
  }
  EXPECT_GT(cards.devices[0]->stream().busy_seconds(), 0);
}

TEST(SimulatedCuda, KeepsAGraphForEachTurnOfALongRun) {
  const Cards cards({1}, 0);
  ModelText model = two_layers();
  model.nodes = "a = Conv(x, w) b = Conv(a, w) c = Conv(b, w) y = Conv(c, w)";
  const auto plan = cards.whole_plan(model);
  int turns = 0;
  for (const double seconds : {0.0, 1e-12, 1.0, 0.0, 1e-12, 1.0}) {
    model.inputs[0].second = noise(model.inputs[0].second.shape());
    const Tensor got(plan->outputs[0]);
    const auto run = Run::start(
        plan, {.inputs = {StoredTensor(model.inputs[0].second)}, .outputs = {StoredTensor(got)}});
    while (take_turn(*run, seconds)) ++turns;
    EXPECT_TRUE(is_close(got, model.judge()[0]));
  }
  // Each stretch of steps is launched one by one the first time only.
  EXPECT_GT(turns, 12);
  EXPECT_EQ(SimulatedCuda::counts().graph_launches,
            turns - std::ssize(std::get<0>(plan->program->passes[0])->recordings));
}

// One request, whose turns the caller does not wait for.
class Request {
 public:
  Request(const std::shared_ptr<const Plan>& plan, const ModelText& model)
      : output_(plan->outputs[0]) {
    RunTensors tensors{.outputs = {StoredTensor(output_)}};
    for (const Tensor& input : model.input_values()) tensors.inputs.emplace_back(input);
    run_ = Run::start(plan, std::move(tensors));
  }

  // False once it has ended.
  bool begin_turn() {
    if (turn_.valid()) failure_ = turn_.get();
    if (failure_ || run_->poll({}) == Run::State::Done) return false;
    run_->advance(1);
    const auto ended = std::make_shared<std::promise<std::exception_ptr>>();
    turn_ = ended->get_future();
    notify_all(run_->plan().devices(), [ended](const auto& failure) { ended->set_value(failure); });
    return true;
  }

  const Tensor& result() const {
    if (failure_) std::rethrow_exception(failure_);
    return output_;
  }

 private:
  Tensor output_;
  std::unique_ptr<Run> run_;
  std::future<std::exception_ptr> turn_;
  std::exception_ptr failure_;
};

TEST(SimulatedCuda, KeepsRequestsApartWhenTheirTurnsOverlap) {
  const ModelText bad{"y = Gather(x, i)", {{"x", noise({4})}, {"i", integers({1, 4})}}};
  const std::vector<ModelText> models = {two_layers(), two_layers(90), two_layers(70), bad,
                                         two_layers()};
  for (unsigned seed = 0; seed < 10; ++seed) {
    const Cards cards({1, 2}, seed, 2048);
    std::deque<Request> requests;
    for (const ModelText& model : models) {
      const bool is_tall = model.inputs[0].second.size() > models[0].inputs[0].second.size();
      requests.emplace_back(
          is_tall ? split_plan(model, cards.devices, 4096) : cards.whole_plan(model), model);
    }
    while (std::ranges::count_if(requests, &Request::begin_turn) > 0) {
    }
    EXPECT_TRUE(fails_with([&] { requests[3].result(); }, {"out of range"}));
    for (const size_t i : {0, 1, 2, 4}) {
      EXPECT_TRUE(is_close(requests[i].result(), models[i].judge()[0])) << i;
    }
  }
}

// Whichever call fails, the request is either refused or right, and so is the next.
void expect_to_survive_each_failure(const std::vector<int>& indices, const ModelText& model,
                                    bool is_split, bool stages_copies = false) {
  const Tensor want = model.judge()[0];
  int refusals = 0;
  int warnings = 0;
  for (int64_t failing = 0;; ++failing) {
    SCOPED_TRACE(text("call {}", failing));
    const Cards cards(indices, failing, 512, stages_copies);
    const auto plan = is_split ? split_plan(model, cards.devices, 1500) : cards.whole_plan(model);
    const auto expect_right = [&] {
      EXPECT_TRUE(is_close(run_to_end(plan, model.input_values())[0], want));
    };
    if (!is_split) expect_right();
    const int64_t first = SimulatedCuda::counts().calls;
    SimulatedCuda::fail_call(first + failing);
    try {
      expect_right();
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).contains("a simulated failure")) << error.what();
      ++refusals;
    }
    if (SimulatedCuda::counts().calls <= first + failing) break;
    for (Device* device : cards.devices) EXPECT_FALSE(device->stream().is_broken());
    if (const auto warning = cards.devices[0]->stream().take_warning()) {
      EXPECT_TRUE(warning->contains("without a CUDA graph")) << *warning;
      EXPECT_TRUE(warning->contains("a simulated failure")) << *warning;
      ++warnings;
    }
    expect_right();
  }
  EXPECT_GT(refusals, 10);
  EXPECT_EQ(warnings > 0, !is_split);
}

TEST(SimulatedCuda, SurvivesAFailureOfEachCallWhileItCapturesAGraph) {
  expect_to_survive_each_failure({1}, two_layers(4), false);
}

TEST(SimulatedCuda, SurvivesAFailureOfEachCallOfAShardedRun) {
  expect_to_survive_each_failure({1, 2}, two_layers(4), true);
}

TEST(SimulatedCuda, SurvivesAFailureOfEachCallOfARunWhoseHalosAreStaged) {
  expect_to_survive_each_failure({1, 2}, two_layers(2), true, true);
}

TEST(SimulatedCuda, FailsARequestWhoseInputOrOutputFailsAndWaitsForItsWork) {
  const Cards cards({1}, 0);
  Stream& stream = cards.devices[0]->stream();
  const Buffer buffer = cards.devices[0]->memory().allocate(8);
  const auto refuse = [](const std::byte* /*data*/) { reject("the client has gone"); };
  for (const bool is_output : {false, true}) {
    const auto value = static_cast<std::byte>(is_output);
    stream.upload(buffer.get(), 4, [](std::byte* /*data*/) {});
    is_output ? stream.download(buffer.get(), 4, refuse) : stream.wait(stream.record());
    stream.upload(buffer.get() + 4, 4, [&](std::byte* data) { std::fill_n(data, 4, value); });
    if (!is_output) stream.upload(buffer.get(), 4, refuse);
    EXPECT_TRUE(fails_with([&] { synchronize(cards.devices); }, {"the client has gone"}));
    EXPECT_EQ(buffer.get()[4], value);
  }
}

TEST(SimulatedCuda, MarksOnlyTheGpuWithAStickyErrorAsBroken) {
  const Cards cards({1, 2}, 0);
  const ModelText model = two_layers(400);
  const auto sharded = split_plan(model, cards.devices, 4096);
  Request request(sharded, model);
  ASSERT_TRUE(request.begin_turn());
  SimulatedCuda::break_gpu(2);
  while (request.begin_turn()) {
  }
  EXPECT_TRUE(fails_with([&] { request.result(); }, {"CUDA could not"}));
  EXPECT_TRUE(cards.devices[1]->stream().is_broken());
  EXPECT_FALSE(cards.devices[0]->stream().is_broken());
  EXPECT_TRUE(is_close(model.run(*cards.devices[0])[0], model.judge()[0]));
}

TEST(WaitingForAGpu, SleepsOnlyWhenThatAddsLittle) {
  using std::chrono::milliseconds;
  EXPECT_EQ(cuda::nap_after(milliseconds(4)).count(), 0);
  EXPECT_GT(cuda::nap_after(milliseconds(10)).count(), 0);
  EXPECT_LT(cuda::nap_after(milliseconds(10)) * 50, milliseconds(10));
  EXPECT_EQ(cuda::nap_after(std::chrono::hours(1)), milliseconds(1));
}

}  // namespace
}  // namespace convserve::test
