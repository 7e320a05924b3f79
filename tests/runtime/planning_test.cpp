#include <algorithm>
#include <random>

#include "runtime/plan_cache.h"
#include "runtime/run.h"
#include "sharding/memory_plan.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

using Names = std::vector<std::string>;

TEST(MemoryPlan, ReusesTheRoomOfBuffersThatAreOver) {
  const MemoryPlan plan = plan_memory({{640, 0, 1}, {128, 1, 2}, {640, 2, 3}, {1, 3, 3}});
  EXPECT_EQ(plan.offsets, (std::vector<int64_t>{0, 640, 0, 640}));
  EXPECT_EQ(plan.bytes, 768);
}

TEST(MemoryPlan, NeverOverlapsBuffersThatCoexist) {
  std::mt19937 engine(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  std::vector<Lifetime> buffers;
  for (int i = 0; i < 400; ++i) {
    const size_t first = engine() % 100;
    buffers.push_back({static_cast<int64_t>(engine() % 5000), first, first + (engine() % 20)});
  }
  const MemoryPlan plan = plan_memory(buffers);
  for (size_t a = 0; a < buffers.size(); ++a) {
    EXPECT_EQ(plan.offsets[a] % kBufferAlignment, 0);
    EXPECT_LE(plan.offsets[a] + buffers[a].bytes, plan.bytes);
    for (size_t b = 0; b < a; ++b) {
      const bool coexist = buffers[a].first_step <= buffers[b].last_step &&
                           buffers[b].first_step <= buffers[a].last_step;
      const bool overlap = plan.offsets[a] < plan.offsets[b] + buffers[b].bytes &&
                           plan.offsets[b] < plan.offsets[a] + buffers[a].bytes;
      EXPECT_FALSE(coexist && overlap) << a << " and " << b;
    }
  }
}

class Planning : public testing::Test {
 protected:
  static std::vector<Tensor> image(int64_t side) { return {noise({1, 16, side, side})}; }

  PlanCache::Lookup look_up(PlanCache& cache, const std::vector<Tensor>& inputs) const {
    std::vector<BoundInput> bound;
    bound.reserve(inputs.size());
    for (const Tensor& input : inputs) bound.push_back({input.type(), input});
    return cache.get(bound, {device.get()});
  }

  Plan plan_for(const Shape& shape, Device& target) const {
    return make_plan(block.optimized(), {{.type = {DType::Float32, shape}}}, {&target}, true);
  }

  std::unique_ptr<Device> device = make_device("cpu");
  ModelText block{
      "a = Conv<pads=[1,1,1,1]>(x, w) n = BatchNormalization(a, g, g, g, v) r = Relu(n) "
      "b = Conv<pads=[1,1,1,1]>(r, w, g) s = Add(x, b) y = Relu(s)",
      {{"x", image(12)[0]}},
      {{"w", noise({16, 16, 3, 3})}, {"g", noise({16})}, {"v", counting({16})}}};
};

TEST_F(Planning, FoldsAndFusesAResidualBlockIntoTwoKernels) {
  const Plan plan = block.plan(*device);
  EXPECT_EQ(computed_steps(plan), (Names{"Conv+Relu", "Conv+Add+Relu"}));
  // Beside them, the input is turned channels-last once and the output is turned back.
  EXPECT_EQ(plan.steps.size(), 4);
  EXPECT_LE(plan.shares[0].scratch_offset, 3 * 16 * 12 * 12 * 4);
  for (const StepSummary& step : plan.steps) {
    EXPECT_FALSE(step.kernel.contains("ref") || step.kernel.contains('+')) << step.kernel;
  }
}

TEST_F(Planning, CopiesNothingForAnImageAPadASplitOrAConcat) {
  const ModelText model{
      "p = Pad(x, pads) c = Conv(p, first) a, b = Split<axis=1>(c) d = Conv(a, w) "
      "e = MaxPool<kernel_shape=[1,1]>(b) j = Concat<axis=1>(d, e) y = Conv(j, last)",
      {{"x", noise({1, 3, 9, 8})}},
      {{"pads", integers({0, 0, 0, 0, 0, 0, 1, 1})},
       {"first", noise({32, 3, 3, 3})},
       {"w", noise({16, 16, 1, 1})},
       {"last", noise({1, 32, 1, 1})}}};
  const Plan plan = model.plan(*device);
  EXPECT_EQ(computed_steps(plan), (Names{"Conv", "Conv", "MaxPool", "Conv"}));
  EXPECT_EQ(plan.steps.size(), 4);
  EXPECT_TRUE(is_close(model.run(*device)[0], model.judge()[0]));
}

TEST_F(Planning, CopiesNothingForADenseBlock) {
  const ModelText model{
      "a = Conv(x, stem) b = Conv(a, w8) ab = Concat<axis=1>(a, b) c = Conv(ab, w16) "
      "abc = Concat<axis=1>(a, b, c) d = Conv(abc, w24) all = Concat<axis=1>(a, b, c, d) "
      "y = GlobalAveragePool(all)",
      {{"x", noise({1, 3, 5, 6})}},
      {{"stem", noise({8, 3, 1, 1})},
       {"w8", noise({8, 8, 1, 1})},
       {"w16", noise({8, 16, 1, 1})},
       {"w24", noise({8, 24, 1, 1})}}};
  EXPECT_EQ(model.plan(*device).steps.size(), 5);
  EXPECT_TRUE(is_close(model.run(*device)[0], model.judge()[0]));
}

TEST_F(Planning, ShufflesChannelsInOneCopy) {
  const ModelText model{
      "a = Conv(x, stem) r = Reshape(a, split) t = Transpose<perm=[0,2,1,3,4]>(r) "
      "s = Reshape(t, joined) y = Conv(s, last)",
      {{"x", noise({1, 3, 5, 6})}},
      {{"stem", noise({36, 3, 1, 1})},
       {"split", integers({1, 2, 18, 5, 6})},
       {"joined", integers({1, 36, 5, 6})},
       {"last", noise({1, 36, 1, 1})}}};
  EXPECT_EQ(model.plan(*device).steps.size(), 3);
  EXPECT_TRUE(is_close(model.run(*device)[0], model.judge()[0]));
}

TEST_F(Planning, UsesWinogradWhereItPaysAndFitsUnlessToldNotTo) {
  const auto kernel = [&](int64_t side, Device& target) {
    const Plan plan = plan_for({1, 16, side, side}, target);
    const std::string name = std::ranges::find(plan.steps, "Conv", &StepSummary::op)->kernel;
    return name.substr(0, name.find(':'));
  };
  EXPECT_EQ(kernel(64, *device), "winograd");
  EXPECT_EQ(kernel(2, *device), "direct");
  EXPECT_EQ(kernel(16, *make_device("cpu", 512 << 10)), "direct");
  EXPECT_FALSE(
      std::ranges::contains(Names{"winograd", "direct"}, kernel(64, *make_device("onednn"))));
}

TEST_F(Planning, PacksWeightsOnceForDirectAndWinograd) {
  const Graph graph = block.optimized();
  const auto plan = [&](int64_t side) {
    return make_plan(graph, {{.type = {DType::Float32, {1, 16, side, side}}}}, {device.get()});
  };
  const Plan small = plan(2);
  const int64_t used = device->memory().used();
  const Plan large = plan(64);
  EXPECT_EQ(device->memory().used(), used);
}

TEST_F(Planning, CancelsTheTransposesOfAChannelsLastExport) {
  const ModelText model{
      "t = Transpose<perm=[0,3,1,2]>(x) c = Conv(t, w) s = Sigmoid(c) m = Mul(c, s) y = "
      "Transpose<perm=[0,2,3,1]>(m)",
      {{"x", noise({1, 9, 8, 3})}},
      {{"w", noise({4, 3, 3, 3})}}};
  const Plan plan = model.plan(*device);
  EXPECT_EQ(computed_steps(plan), Names{"Conv+Silu"});
  EXPECT_EQ(plan.steps.size(), 1);
  EXPECT_EQ(plan.shares[0].scratch_offset, 0);
}

TEST_F(Planning, RefusesAShapeThatCannotFitBeforeAllocating) {
  EXPECT_TRUE(fails_with([&] { plan_for({1, 16, 64, int64_t{1} << 36}, *device); },
                         {"Conv", "GiB", "--device-memory-limit"}));
  EXPECT_EQ(device->memory().peak(), 0);
}

TEST_F(Planning, NamesTheLargestLayerIfTheWeightsCannotFit) {
  const std::unique_ptr<Device> tiny = make_device("cpu", 10'000);
  EXPECT_TRUE(fails_with([&] { plan_for({1, 16, 8, 8}, *tiny); }, {"18.0 KiB", "Conv", "weights"}));
}

TEST_F(Planning, SplitsWhatIsLargeEvenWhereItWouldFit) {
  EXPECT_FALSE(plan_for({1, 16, 512, 512}, *device).is_split());
  const Plan plan = plan_for({1, 16, 2048, 2048}, *device);
  EXPECT_LT(plan.whole_bytes, device->memory().limit());
  EXPECT_LT(plan.shares[0].bytes(), plan.whole_bytes / 8);
}

TEST_F(Planning, LeavesRoomForSmallRequestsBesideASplitOne) {
  constexpr int64_t kLimit = 8 << 20;
  const std::unique_ptr<Device> small = make_device("cpu", kLimit);
  EXPECT_LT(plan_for({1, 16, 2048, 2048}, *small).shares[0].bytes(), kLimit - (kLimit / 10));
}

TEST_F(Planning, RunsALargeBatchInEqualParts) {
  const std::unique_ptr<Device> small = make_device("cpu", 1 << 20);
  block.inputs[0].second = noise({36, 16, 24, 24});
  const auto plan = std::make_shared<const Plan>(plan_for({36, 16, 24, 24}, *small));
  EXPECT_EQ(plan->repeats, 3);
  EXPECT_TRUE(is_close(run_to_end(plan, block.input_values())[0], block.run(*device)[0]));
}

TEST_F(Planning, DropsTheLeastRecentlyUsedPlan) {
  PlanCache cache(block.optimized(), 2);
  std::vector<bool> hits;
  int evictions = 0;
  for (const int64_t side : {8, 9, 8, 10, 8, 9}) {
    const PlanCache::Lookup lookup = look_up(cache, image(side));
    hits.push_back(lookup.was_cached);
    evictions += lookup.evictions;
  }
  EXPECT_EQ(hits, (std::vector{false, false, true, false, true, false}));
  EXPECT_EQ(evictions, 2);
}

TEST_F(Planning, SharesPackedWeightsBetweenPlansAndFreesThemWithTheLast) {
  {
    PlanCache cache(block.optimized(), 8);
    const int64_t one_plan = look_up(cache, image(32)).plan->shares[0].weight_bytes;
    EXPECT_GE(one_plan, 2 * 16 * 16 * 9 * 4);
    for (const int64_t side : {33, 40, 48}) look_up(cache, image(side));
    EXPECT_EQ(device->memory().used(), one_plan);
  }
  EXPECT_EQ(device->memory().used(), 0);
}

TEST_F(Planning, KeysOnValuesThatDecideAShape) {
  const ModelText model{"y = Reshape(x, s)", {{"x", noise({6})}, {"s", integers({2, 3})}}};
  PlanCache cache(model.optimized(), 4);
  EXPECT_EQ(look_up(cache, {noise({6}), integers({2, 3})}).plan->outputs[0].shape, (Shape{2, 3}));
  EXPECT_EQ(look_up(cache, {noise({6}), integers({3, 2})}).plan->outputs[0].shape, (Shape{3, 2}));
  EXPECT_TRUE(look_up(cache, {noise({6}), integers({2, 3})}).was_cached);
}

TEST_F(Planning, PacksWeightsThatArriveWithARequestEachTime) {
  ModelText model{"y = Conv(x, w)", {{"x", noise({1, 3, 5, 5})}, {"w", noise({8, 3, 3, 3})}}};
  const auto plan = std::make_shared<const Plan>(model.plan(*device));
  for (int request = 0; request < 2; ++request) {
    model.inputs[1].second = noise({8, 3, 3, 3});
    EXPECT_TRUE(is_close(run_to_end(plan, model.input_values())[0], model.judge()[0]));
  }
}

TEST_F(Planning, LetsRunsOfOnePlanTakeTurns) {
  const auto plan = std::make_shared<const Plan>(block.plan(*device));
  ModelText other = block;
  other.inputs[0].second = image(12)[0];
  const std::array results = {Tensor(plan->outputs[0]), Tensor(plan->outputs[0])};
  const auto start = [&](const ModelText& model, const Tensor& result) {
    return convserve::Run::start(plan,
                                 {{StoredTensor(model.inputs[0].second)}, {StoredTensor(result)}});
  };
  const auto first = start(block, results[0]);
  const auto second = start(other, results[1]);
  while (take_turn(*first, 0)) take_turn(*second, 0);
  EXPECT_TRUE(is_close(results[0], block.judge()[0]));
  EXPECT_TRUE(is_close(results[1], other.judge()[0]));
}

}  // namespace
}  // namespace convserve::test
