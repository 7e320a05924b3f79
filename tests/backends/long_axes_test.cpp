#include <malloc.h>

#include "backends/cpu/pieces.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

// Two whole pieces and a short one.
constexpr int64_t kLong = (2 * cpu::kMostEntriesForAnAxis) + 78;

struct LongCase {
  std::string name;
  std::string nodes;
  Shape input;
  std::vector<int64_t> parameter = {0};
};

const std::vector<LongCase>& long_cases() {
  // clang-format off
  static const std::vector<LongCase> cases = {
      {"nearest", "y = Resize(x, , , p)", {1, 2, 20}, {1, 2, kLong}},
      {"nearest_channels", "y = Resize(x, , , p)", {1, 3, 1, 2}, {1, kLong, 1, 2}},
      {"linear", R"(y = Resize<mode="linear">(x, , , p))", {1, 1, 3, 92}, {1, 1, 2, kLong}},
      {"linear_many_channels", R"(y = Resize<mode="linear">(x, , , p))", {2, kLong}, {3, kLong}},
      {"antialiased", R"(y = Resize<mode="cubic", antialias=1>(x, , , p))", {1, 1, kLong}, {1, 1, 1001}},
      {"antialiased_to_one", R"(y = Resize<mode="linear", antialias=1>(x, , , p))", {2, kLong}, {2, 1}},
      {"constant_pad", "y = Pad(x, p)", {2, 9}, {0, kLong, 0, 5}},
      {"reflect_pad", R"(y = Pad<mode="reflect">(x, p))", {kLong, 2}, {7, 0, 9, 1}},
      {"tile", "y = Tile(x, p)", {2, 3}, {1, kLong / 3}},
      {"depth_to_space", "y = DepthToSpace<blocksize=2>(x)", {1, 4, 1, kLong / 2}},
      {"space_to_depth", "y = SpaceToDepth<blocksize=2>(x)", {1, kLong / 4, 2, 2}},
      {"max_pool", "y = MaxPool<kernel_shape=[3], pads=[1,1]>(x)", {1, 2, kLong}},
      {"average_pool_batch", "y = AveragePool<kernel_shape=[2]>(x)", {kLong, 1, 2}},
      {"average_pool_channels", "y = AveragePool<kernel_shape=[2]>(x)", {1, kLong, 3}},
  };
  // clang-format on
  return cases;
}

int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

class LongAxes : public testing::TestWithParam<LongCase> {
 protected:
  const ModelText model{GetParam().nodes,
                        {{"x", noise(GetParam().input)}},
                        {{"p", integers(GetParam().parameter)}},
                        18};
  const std::unique_ptr<Device> device = make_device("cpu");
};

TEST_P(LongAxes, MatchTheReference) {
  for (const StepSummary& step : model.plan(*device).steps) EXPECT_NE(step.kernel, "ref:double");
  EXPECT_TRUE(is_close(model.run(*device)[0], model.judge()[0], 1e-4));
}

TEST_P(LongAxes, LeaveNoTableInThePlan) {
  std::optional<Plan> plan = model.plan(*device);
  const int64_t with_plan = heap_bytes();
  plan.reset();
  EXPECT_LT(with_plan - heap_bytes(), kLong);
}

INSTANTIATE_TEST_SUITE_P(OnTheCpu, LongAxes, testing::ValuesIn(long_cases()),
                         [](const auto& instance) { return instance.param.name; });

TEST(ManyKernels, KeepNoMoreTablesThanTheLimitAndGiveTheirShareBack) {
  const ModelText model{
      "y = Tile(x, p)", {{"x", noise({2})}}, {{"p", integers({cpu::kMostEntriesForAnAxis / 2})}}};
  const std::unique_ptr<Device> device = make_device("cpu");
  std::vector<Plan> plans;
  const auto bytes_of_plans = [&](int64_t count) {
    while (std::ssize(plans) < count) plans.push_back(model.plan(*device));
    EXPECT_TRUE(is_close(model.run(*device)[0], model.judge()[0]));
    const int64_t with_plans = heap_bytes();
    plans.clear();
    return with_plans - heap_bytes();
  };
  const int64_t one = bytes_of_plans(1);
  const int64_t most = cpu::kMostKeptEntries / cpu::kMostEntriesForAnAxis;
  EXPECT_LE(bytes_of_plans(4 * most), 2 * most * one);
  EXPECT_GE(bytes_of_plans(1), one / 2);
}

TEST(ShortAxes, MayShrinkToNothingUnderAnAntialiasingFilter) {
  const ModelText model{R"(y = Resize<mode="linear", antialias=1>(x, , s))",
                        {{"x", noise({2, 3})}},
                        {{"s", floats({2}, {1, 0.25})}},
                        18};
  EXPECT_EQ(model.run(*make_device("cpu"))[0].shape(), (Shape{2, 0}));
}

}  // namespace
}  // namespace convserve::test
