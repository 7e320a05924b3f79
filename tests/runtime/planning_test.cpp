#include <algorithm>
#include <random>

#include "runtime/memory_plan.h"
#include "runtime/plan_cache.h"
#include "runtime/run.h"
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
  std::mt19937 engine(1);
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
  EXPECT_EQ(plan.scratch_offset, 3 * 16 * 12 * 12 * 4);
  for (const Step& step : plan.steps) {
    EXPECT_FALSE(step.kernel->name().contains("ref") || step.kernel->name().contains('+'))
        << step.kernel->name();
  }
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
  EXPECT_EQ(plan.scratch_offset, 0);
}

TEST_F(Planning, RefusesAShapeThatCannotFitBeforeAllocating) {
  PlanCache cache(block.optimized(), *device, 1);
  EXPECT_TRUE(
      fails_with([&] { cache.get({TensorType{DType::Float32, {1, 16, 1 << 20, 1 << 20}}}); },
                 {"TiB", "--device-memory-limit"}));
  EXPECT_EQ(device->memory().peak(), 0);
}

TEST_F(Planning, DropsTheLeastRecentlyUsedPlan) {
  PlanCache cache(block.optimized(), *device, 2);
  std::vector<bool> hits;
  int evictions = 0;
  for (const int64_t side : {8, 9, 8, 10, 8, 9}) {
    const PlanCache::Lookup lookup = cache.get(image(side));
    hits.push_back(lookup.was_cached);
    evictions += lookup.evictions;
  }
  EXPECT_EQ(hits, (std::vector{false, false, true, false, true, false}));
  EXPECT_EQ(evictions, 2);
}

TEST_F(Planning, SharesPackedWeightsBetweenPlansAndFreesThemWithTheLast) {
  {
    PlanCache cache(block.optimized(), *device, 8);
    const int64_t one_plan = cache.get(image(32)).plan->weight_bytes;
    EXPECT_GE(one_plan, 2 * 16 * 16 * 9 * 4);
    for (const int64_t side : {33, 40, 48}) cache.get(image(side));
    EXPECT_EQ(device->memory().used(), one_plan);
  }
  EXPECT_EQ(device->memory().used(), 0);
}

TEST_F(Planning, KeysOnValuesThatDecideAShape) {
  const ModelText model{"y = Reshape(x, s)", {{"x", noise({6})}, {"s", integers({2, 3})}}};
  PlanCache cache(model.optimized(), *device, 4);
  EXPECT_EQ(cache.get({noise({6}), integers({2, 3})}).plan->outputs[0].shape, (Shape{2, 3}));
  EXPECT_EQ(cache.get({noise({6}), integers({3, 2})}).plan->outputs[0].shape, (Shape{3, 2}));
  EXPECT_TRUE(cache.get({noise({6}), integers({2, 3})}).was_cached);
}

TEST_F(Planning, PacksWeightsThatArriveWithARequestEachTime) {
  ModelText model{"y = Conv(x, w)", {{"x", noise({1, 3, 5, 5})}, {"w", noise({8, 3, 3, 3})}}};
  const auto plan = std::make_shared<const Plan>(model.plan(*device));
  for (int request = 0; request < 2; ++request) {
    model.inputs[1].second = noise({8, 3, 3, 3});
    EXPECT_TRUE(is_close(convserve::Run(plan, model.input_values()).finish()[0], model.judge()[0]));
  }
}

TEST_F(Planning, LetsRunsOfOnePlanTakeTurns) {
  const auto plan = std::make_shared<const Plan>(block.plan(*device));
  ModelText other = block;
  other.inputs[0].second = image(12)[0];
  convserve::Run first(plan, block.input_values());
  convserve::Run second(plan, other.input_values());
  while (!first.is_done()) {
    first.advance();
    second.advance();
  }
  EXPECT_TRUE(is_close(first.finish()[0], block.judge()[0]));
  EXPECT_TRUE(is_close(second.finish()[0], other.judge()[0]));
}

}  // namespace
}  // namespace convserve::test
