#include "runtime/selftest.h"
#include "tests/support/host_gpu.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

using enum cuda::Layout;
using enum cuda::Precision;

ModelText small_net() {
  return {
      "a = Conv(x, w, b) p = MaxPool<kernel_shape=[2,2]>(a) n = InstanceNormalization(p, b, b) "
      "c = Conv(n, w, b) s = Add(c, p) y = Relu(s)",
      {{"x", noise({2, 8, 9, 7})}},
      {{"w", noise({8, 8, 1, 1})}, {"b", noise({8})}}};
}

// Keeps what cuDNN is asked, and has engines only for the problems that `has_engine` likes.
struct Spy {
  std::unique_ptr<Device> open(cuda::Precision precision, const cuda::Tuning& tuning) {
    const auto planner = [this](const cuda::ConvProblem& problem, int64_t most) {
      asked.push_back(problem);
      most_workspace = most;
      return has_engine(problem) ? loops->plan(problem, most) : nullptr;
    };
    return cuda::make_device("spied", with_engines(loops, planner), precision, 1 << 30, tuning);
  }

  std::function<bool(const cuda::ConvProblem&)> has_engine = [](const auto&) { return true; };
  std::shared_ptr<cuda::Gpu> loops = make_host_gpu(true);
  std::vector<cuda::ConvProblem> asked;
  int64_t most_workspace = 0;
};

TEST(CudaTuning, ChoosesTheLayoutByPrecisionUnlessItIsGiven) {
  const ModelText model = small_net();
  for (const cuda::Precision precision : {Fp32, Tf32, Fp16, Bf16}) {
    for (const auto given : {std::optional<cuda::Layout>{}, {ChannelsFirst}, {ChannelsLast}}) {
      Spy spy;
      const std::unique_ptr<Device> device = spy.open(precision, {.layout = given});
      EXPECT_TRUE(is_close(model.run(*device)[0], model.judge()[0], device->traits().tolerance));
      ASSERT_FALSE(spy.asked.empty());
      for (const cuda::ConvProblem& problem : spy.asked) {
        EXPECT_EQ(problem.layout, given.value_or(precision == Fp32 ? ChannelsFirst : ChannelsLast));
      }
    }
  }
}

TEST(CudaTuning, TransposesNothingWithChannelsFirst) {
  const auto copies = [](const std::string& back_end) {
    const std::unique_ptr<Device> device = make_device(back_end);
    return std::ranges::count(small_net().plan(*device).steps, "Copy", &StepSummary::op);
  };
  EXPECT_EQ(copies("hosted"), 0);
  EXPECT_EQ(copies("hostedNhwc"), 2);
}

TEST(CudaTuning, PassesTheSelftestInTheOtherLayout) {
  for (const auto& [precision, layout] : {std::pair{Fp32, ChannelsLast}, {Fp16, ChannelsFirst}}) {
    for (const SelftestResult& result : selftest(*on_host(precision, true, {.layout = layout}))) {
      EXPECT_EQ(result.failure, "") << result.name;
    }
  }
}

TEST(CudaTuning, TakesAChannelsLastEngineBeforeItsOwnSlowKernel) {
  Spy spy{.has_engine = [](const auto& problem) { return problem.layout == ChannelsLast; }};
  const std::unique_ptr<Device> device = spy.open(Fp32, {});
  const ModelText model = small_net();
  EXPECT_EQ(model.plan(*device).steps.at(0).kernel, "cudnn:host+cuda:map");
  EXPECT_TRUE(is_close(model.run(*device)[0], model.judge()[0]));
}

TEST(CudaTuning, GivesCudnnTheHeuristicAndTheWorkspace) {
  Spy spy;
  small_net().plan(*spy.open(Tf32, {}));
  EXPECT_EQ(spy.asked.back().heuristic, cuda::Heuristic::A);
  EXPECT_EQ(spy.most_workspace, 64 << 20);
  small_net().plan(*spy.open(Tf32, {.heuristic = cuda::Heuristic::B, .most_workspace = 5000}));
  EXPECT_EQ(spy.asked.back().heuristic, cuda::Heuristic::B);
  EXPECT_EQ(spy.most_workspace, 5000);
}

TEST(CudaCard, IsRefusedOnlyWhatItLacks) {
  const cuda::Card t4{"Tesla T4", 7, 5};
  for (const cuda::Precision precision : {Fp32, Fp16}) EXPECT_NO_THROW(t4.require(precision));
  EXPECT_TRUE(fails_with([&] { t4.require(Tf32); }, {"Tesla T4", "tf32 needs 8.0"}));
  EXPECT_TRUE(fails_with([&] { t4.require(Bf16); }, {"bf16 needs 8.0", "fp32 or fp16"}));
  EXPECT_TRUE(fails_with([] { cuda::Card{"V100", 7, 0}.require(Fp32); }, {"7.5 is needed"}));
  EXPECT_NO_THROW((cuda::Card{"A100", 8, 0}.require(Bf16)));
}

TEST(CudaCard, GivesCublasMoreWorkspaceFromHopperOn) {
  EXPECT_EQ((cuda::Card{"L4", 8, 9}.cublas_workspace_bytes()), 4 << 20);
  EXPECT_EQ((cuda::Card{"H100", 9, 0}.cublas_workspace_bytes()), 32 << 20);
}

}  // namespace
}  // namespace convserve::test
