#include <future>

#include "backends/cuda/cuda_device.h"
#include "backends/cuda/nvidia/launch.h"
#include "backends/cuda/nvidia/nvidia_stream.h"
#include "backends/cuda/nvidia/peer_copy.h"
#include "graph/text.h"
#include "runtime/run.h"
#include "runtime/whole_plan.h"
#include "tests/backends/nvidia/simulated_cuda.h"
#include "tests/sharding/forced_splits.h"
#include "tests/sharding/random_models.h"
#include "tests/support/host_gpu.h"

// The back end's own streams, relays, graphs and peer copies, on a simulation of CUDA's runtime.

namespace convserve {

cudaError_t cuda::launch_job(const Job& job, cudaStream_t stream) {
  return test::SimulatedCuda::launch(stream, [job] { run_on_host(job); });
}

namespace test {
namespace {

class QueuedConvolution : public cuda::ConvPlan {
 public:
  QueuedConvolution(std::shared_ptr<cuda::ConvPlan> plan, cudaStream_t stream)
      : plan_(std::move(plan)), stream_(stream) {}

  std::string name() const override { return plan_->name(); }
  int64_t workspace_bytes() const override { return plan_->workspace_bytes(); }

  void run(const cuda::ConvArguments& arguments) override {
    cuda::check(SimulatedCuda::launch(stream_, [=, plan = plan_] { plan->run(arguments); }), "run");
  }

 private:
  std::shared_ptr<cuda::ConvPlan> plan_;
  cudaStream_t stream_;
};

// The host's loops stand in for cuDNN and cuBLAS.
class SimulatedGpu : public cuda::Gpu {
 public:
  SimulatedGpu(int index, int64_t relay_bytes)
      : memory_(index), stream_(index, memory_, relay_bytes) {}

  Stream& stream() override { return stream_; }
  int32_t* fault() override { return stream_.fault(); }
  Buffer allocate(int64_t bytes) override { return memory_.allocate(bytes); }

  void write(std::byte* target, std::span<const std::byte> bytes) override {
    stream_.write(target, bytes);
  }

  std::unique_ptr<cuda::ConvPlan> plan(const cuda::ConvProblem& problem, int64_t most) override {
    std::unique_ptr<cuda::ConvPlan> loop = loops_->plan(problem, most);
    if (!loop) return nullptr;
    return std::make_unique<QueuedConvolution>(std::move(loop), stream_.compute_stream());
  }

  void launch(const cuda::Job& job) override {
    cuda::check(cuda::launch_job(job, stream_.compute_stream()), "launch");
  }

  void multiply(const cuda::MatrixProduct& product) override {
    const auto loop = [this, product] { loops_->multiply(product); };
    cuda::check(SimulatedCuda::launch(stream_.compute_stream(), loop), "multiply");
  }

 private:
  std::shared_ptr<cuda::Gpu> loops_ = make_host_gpu(true);
  cuda::GpuMemory memory_;
  cuda::NvidiaStream stream_;
};

// An index may repeat, for two devices on one card.
class Cards {
 public:
  Cards(const std::vector<int>& indices, unsigned seed, int64_t relay_bytes = 1 << 16)
      : cuda_(seed) {
    for (const int index : indices) {
      for (const int peer : indices) {
        cuda::use_gpu(index);
        cuda::enable_peer_access(index, peer);
      }
      owned_.push_back(cuda::make_device(text("cuda:{}", index),
                                         std::make_shared<SimulatedGpu>(index, relay_bytes),
                                         cuda::Precision::Fp32, 1 << 30));
      devices.push_back(owned_.back().get());
    }
  }

  std::shared_ptr<const Plan> whole_plan(const ModelText& model) const {
    return std::make_shared<const Plan>(model.plan(*devices[0]));
  }

  std::vector<Device*> devices;

 private:
  SimulatedCuda cuda_;
  std::vector<std::unique_ptr<Device>> owned_;
};

ModelText two_layers(int64_t height = 40) {
  return {"a = Conv<pads=[1,1,1,1]>(x, w) r = Relu(a) y = Conv<pads=[1,1,1,1]>(r, w)",
          {{"x", noise({1, 2, height, 12})}},
          {{"w", noise({2, 2, 3, 3})}}};
}

TEST(SimulatedCuda, ShardsRandomGraphsThroughRelaysOfAnySize) {
  const std::vector<std::vector<int>> machines = {{1}, {1, 2}, {1, 1}, {3, 2, 1}};
  const std::unique_ptr<Device> cpu = make_device("cpu");
  int64_t peer_copies = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 engine(seed);
    const ModelText model = random_model(engine);
    SCOPED_TRACE(text("seed {}:{}", seed, model.nodes));
    const Cards cards(machines[seed % machines.size()], seed, int64_t{1024} << (seed % 7));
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
  EXPECT_EQ(SimulatedCuda::counts().graph_launches, turns - std::ssize(plan->whole->recordings));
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
                                    bool is_split) {
  const Tensor want = model.judge()[0];
  int refusals = 0;
  int warnings = 0;
  for (int64_t failing = 0;; ++failing) {
    SCOPED_TRACE(text("call {}", failing));
    const Cards cards(indices, failing, 512);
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

}  // namespace
}  // namespace test
}  // namespace convserve
