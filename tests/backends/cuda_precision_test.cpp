#include "base/text.h"
#include "runtime/program.h"
#include "runtime/run.h"
#include "runtime/selftest.h"
#include "tests/support/forced_splits.h"
#include "tests/support/host_gpu.h"
#include "tests/support/random_models.h"

namespace convserve::test {
namespace {

using enum cuda::Precision;

TEST(CudaPrecision, RoundsOnlyAtTheSixteenBitPrecisions) {
  const ModelText model{"y = Conv(x, w)",
                        {{"x", filled({1, 1, 1, 1}, 1 + 0x1p-9 + 0x1p-12)}},
                        {{"w", filled({1, 1, 1, 1}, 1)}}};
  const auto result = [&](cuda::Precision precision) {
    return model.run(*on_host(precision, true))[0].reals()[0];
  };
  EXPECT_EQ(result(Fp32), 1 + 0x1p-9 + 0x1p-12);
  EXPECT_EQ(result(Fp16), 1 + 0x1p-9);
  EXPECT_EQ(result(Bf16), 1);
}

// The operators whose results have 16 bits.
std::string rounded_in(const std::string& nodes) {
  const ModelText model{nodes,
                        {{"x", noise({1, 4, 6, 6})}},
                        {{"w", noise({4, 4, 1, 1})},
                         {"wide", noise({4, 8, 1, 1})},
                         {"b", noise({4})},
                         {"k", floats({}, {300})},
                         {"pads", integers({0, 0, 1, 1, 0, 0, 1, 1})}}};
  const std::unique_ptr<Device> device = on_host(Bf16, true);
  EXPECT_TRUE(is_close(model.run(*device)[0], model.judge()[0], 0.05)) << nodes;
  std::vector<std::string> names;
  for (const Node& node : resolve_for(*device, model.optimized(), model.bound_inputs()).nodes) {
    if (node.type.dtype == DType::BFloat16 && !is_any_of<Constant>(node.op)) {
      names.emplace_back(name_of(node.op));
    }
  }
  return join(names, " ");
}

TEST(CudaPrecision, KeepsSixteenBitsFromOneConvolutionToTheNext) {
  EXPECT_EQ(
      rounded_in("a = Conv(x, w, b) p = MaxPool<kernel_shape=[1,1]>(a) c = Concat<axis=1>(a, p) "
                 "d = Pad(c, pads, k) y = Conv(d, wide)"),
      "Conv MaxPool Concat Pad");
  EXPECT_EQ(rounded_in("a = Conv(x, w) c = Conv(a, w) s = Add(a, c) y = Conv(s, w)"), "Conv Conv");
  EXPECT_EQ(rounded_in("d = Div(x, k) y = Conv(d, w)"), "Div");
}

TEST(CudaPrecision, KeepsFloat32OnEveryOtherWayToAnOutputOrAStatistic) {
  EXPECT_EQ(rounded_in("a = Conv(x, w) y = MaxPool<kernel_shape=[2,2]>(a)"), "");
  EXPECT_EQ(rounded_in("a = Tanh(x) c = Conv(a, w) y = Add(a, c)"), "");
  EXPECT_EQ(rounded_in("a = Conv(x, w) g = GlobalAveragePool(a) y = Conv(g, w)"), "");
  EXPECT_EQ(
      rounded_in("a = Conv(x, w) n = InstanceNormalization(a, b, b) r = Relu(n) y = Conv(r, w)"),
      "Relu");
  EXPECT_EQ(rounded_in("a = Conv(x, w) c = Concat<axis=1>(a, x) y = Conv(c, wide)"), "");
}

TEST(CudaPrecision, DoesNotRoundBeforeAConstantIsTakenAway) {
  EXPECT_EQ(rounded_in("a = Add(x, k) s = Sub(a, k) y = Conv(s, w)"), "Sub");
  EXPECT_EQ(rounded_in("n = Neg(k) a = Sub(x, n) s = Add(a, n) y = Conv(s, w)"), "Add");
  const std::string fused = "r = Add(x, k) c = Conv(x, w) s = Add(c, r) n = Neg(k) ";
  EXPECT_EQ(rounded_in(fused + "u = Add(s, n) y = Conv(u, w)"), "Conv");
  EXPECT_EQ(rounded_in(fused + "u = Sin(s) y = Conv(u, w)"), "Conv");
  EXPECT_EQ(rounded_in(fused + "u = Mul(s, n) y = Conv(u, w)"), "Add Conv");
}

TEST(CudaPrecision, HalvesTheMemoryOfADeepNet) {
  const ModelText model{"a = Conv(x, grow) b = Conv(a, w) c = Conv(b, w) y = Conv(c, shrink)",
                        {{"x", noise({1, 1, 64, 64})}},
                        {{"grow", noise({64, 1, 1, 1})},
                         {"w", noise({64, 64, 1, 1})},
                         {"shrink", noise({1, 64, 1, 1})}}};
  const auto bytes = [&](cuda::Precision precision) {
    const std::unique_ptr<Device> device = on_host(precision, true);
    return model.plan(*device).shares[0].bytes();
  };
  EXPECT_LT(bytes(Fp16), bytes(Fp32) * 52 / 100);
}

void expect_random_graphs(const std::function<std::unique_ptr<Device>(cuda::Precision)>& open,
                          unsigned seeds,
                          const std::vector<cuda::Precision>& precisions = {Fp16, Bf16}) {
  int rounded = 0;
  for (const cuda::Precision precision : precisions) {
    const std::array devices = {open(precision), open(precision)};
    const double tolerance = devices[0]->traits().tolerance;
    for (unsigned seed = 0; seed < seeds; ++seed) {
      std::mt19937 engine(seed);
      const ModelText model = random_model(engine);
      SCOPED_TRACE(text("seed {}:{}", seed, model.nodes));
      const auto plan = split_plan(model, {devices[0].get(), devices[1].get()}, 1 << 13);
      rounded += std::ranges::any_of(plan->program->schedule.graph.nodes, [](const Node& node) {
        return size_of(node.type.dtype) == 2;
      });
      const std::vector<Tensor> want = model.run(*make_device("cpu"));
      for (const auto& got : {model.run(*devices[0]), run_to_end(plan, model.input_values())}) {
        for (size_t i = 0; i < want.size(); ++i)
          EXPECT_LE(relative_error(got[i], want[i]), tolerance);
      }
    }
  }
  EXPECT_GT(rounded, seeds * precisions.size() / 8);
}

TEST(CudaPrecision, RunsRandomGraphsWholeAndShardedAtSixteenBits) {
  expect_random_graphs([](cuda::Precision precision) { return on_host(precision, true); }, 80);
}

TEST(OnAGpu, RunsRandomGraphsWholeAndShardedAtSixteenBits) {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  expect_random_graphs(
      [](cuda::Precision precision) {
        return cuda::make_device("gpu", cuda::load_library().open(0, precision, {}), precision,
                                 1 << 30);
      },
      30, cuda::load_library().describe(0).has(Bf16) ? std::vector{Fp16, Bf16} : std::vector{Fp16});
}

}  // namespace
}  // namespace convserve::test
