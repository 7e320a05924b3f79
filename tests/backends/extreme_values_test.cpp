#include <cmath>
#include <random>

#include "base/text.h"
#include "runtime/run.h"
#include "tests/support/forced_splits.h"
#include "tests/support/host_gpu.h"
#include "tests/support/operator_cases.h"

// NaN, infinities and huge numbers reach the outputs that read them, and no others.

namespace convserve::test {
namespace {

Tensor with_element(const Tensor& tensor, int64_t position, double value) {
  std::vector<double> values = tensor.reals();
  values[position] = value;
  return Tensor::from_reals(tensor.type(), values);
}

class ExtremeValues : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam().starts_with("gpu") && !why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
    device = make_device(GetParam());
  }

  void expect_as_reference(const ModelText& model) const {
    const std::vector<Tensor> want = model.judge();
    const std::vector<Tensor> got = model.run(*device);
    for (size_t i = 0; i < want.size(); ++i) {
      EXPECT_TRUE(is_close_everywhere(got[i], want[i])) << model.nodes << ", output " << i;
    }
  }

  std::unique_ptr<Device> device;
};

TEST_P(ExtremeValues, ANanSpreadsAsInTheReferenceThroughEveryCase) {
  std::mt19937 engine(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  for (const OperatorCase& test_case : operator_cases()) {
    ModelText model = test_case.model;
    Tensor& x = model.inputs[0].second;
    // No integer stands for NaN, so what a cast or a quantisation makes of one is not defined.
    const bool casts = model.nodes.contains("Cast") || model.nodes.contains("Quantize");
    if (!is_floating(x.dtype()) || x.size() == 0 || casts) continue;
    x = with_element(x, static_cast<int64_t>(engine() % x.size()), NAN);
    expect_as_reference(model);
  }
}

// Alone, after a layer of ours, and after one of oneDNN's.
TEST_P(ExtremeValues, EveryActivationKeepsANanAndTakesHugeNumbers) {
  const Tensor x = floats({1, 1, 1, 1, 7}, {NAN, -3e38, -1e20, -9999, 0.5, 9999, 1e20});
  const NamedTensors weights = {{"w", filled({1, 1, 1, 1, 1}, 1)},
                                {"m", filled({1, 1}, 1)},
                                {"column", integers({-1, 1})},
                                {"low", filled({}, 0)},
                                {"high", filled({}, 6)}};
  for (const char* activation : {"Relu(v)",
                                 "LeakyRelu(v)",
                                 "LeakyRelu<alpha=0.0>(v)",
                                 "PRelu(v, m)",
                                 "Clip(v, low, high)",
                                 "Sigmoid(v)",
                                 "HardSigmoid(v)",
                                 "HardSwish(v)",
                                 "Tanh(v)",
                                 "Elu(v)",
                                 "Selu(v)",
                                 "Gelu(v)",
                                 R"(Gelu<approximate="tanh">(v))",
                                 "Mul(v, s) s = Sigmoid(v)",
                                 "Mish(v)",
                                 "Softplus(v)",
                                 "Erf(v)",
                                 "Sqrt(v)",
                                 "Log(v)",
                                 "Neg(v)",
                                 "Abs(v)",
                                 "Reciprocal(v)",
                                 "Floor(v)",
                                 "Ceil(v)",
                                 "Round(v)",
                                 "Max(v, low)",
                                 "Max(low, v)",
                                 "Min(v, low)",
                                 "Min(low, v)"}) {
    for (const char* source :
         {"v = Identity(x)", "r = Reshape(x, column) v = MatMul(r, m)", "v = Conv(x, w)"}) {
      expect_as_reference({text("{} y = {}", source, activation), {{"x", x}}, weights, 20});
    }
  }
}

// The expected values are PyTorch's.
TEST_P(ExtremeValues, ANanWinsEveryComparison) {
  constexpr double kNan = NAN;
  const Tensor x = floats({1, 3, 4}, {kNan, 1, 2, 3, 4, kNan, 6, kNan, 0, -HUGE_VAL, 0, -HUGE_VAL});
  const auto expect = [&](const char* nodes, const Tensor& want) {
    const ModelText model{nodes, {{"x", x}}, {}, 17, {{"y", want.dtype()}}};
    EXPECT_TRUE(is_close_everywhere(model.run(*device)[0], want)) << nodes;
  };
  expect("y = MaxPool<kernel_shape=[2], strides=[2]>(x)",
         floats({1, 3, 2}, {kNan, 3, kNan, kNan, 0, 0}));
  expect("y = GlobalMaxPool(x)", floats({1, 3, 1}, {kNan, kNan, 0}));
  expect("y = ReduceMin<axes=[1], keepdims=0>(x)", floats({1, 4}, {kNan, kNan, 0, kNan}));
  expect("y = ArgMax<axis=2, keepdims=0>(x)", typed(DType::Int64, {1, 3}, {0, 1, 0}));
  expect("y = ArgMin<axis=2, keepdims=0>(x)", typed(DType::Int64, {1, 3}, {0, 1, 1}));
  std::vector<double> rows(8, kNan);
  rows.insert(rows.end(), {0.5, 0, 0.5, 0});
  expect("y = Softmax(x)", floats({1, 3, 4}, rows));
  for (double& value : rows) value = std::log(value);
  expect("y = LogSoftmax(x)", floats({1, 3, 4}, rows));
}

// As when a whole band is missing, and another has a hole.
TEST_P(ExtremeValues, InOneGroupDoNotHideThoseInAnother) {
  Tensor x = with_element(noise({1, 16, 24, 24}), (5 * 576) + (9 * 24) + 9, 2e9);
  std::ranges::fill(x.elements<float>().first(576), 2e9F);
  Tensor w = noise({16, 4, 3, 3});
  // With one sign, no sum of the markers cancels.
  for (float& weight : w.elements<float>()) weight = std::abs(weight);
  expect_as_reference({"y = Conv<group=4, pads=[1,1,1,1]>(x, w)", {{"x", x}}, {{"w", w}}});
}

TEST_P(ExtremeValues, StayInTheirGroup) {
  for (const double extreme : {double{NAN}, double{INFINITY}, 1e20}) {
    for (const int64_t width : {1, 2, 4, 8}) {
      for (const auto& [layer, stride] :
           {std::pair{"Conv", 1}, {"Conv", 2}, {"ConvTranspose", 2}}) {
        expect_as_reference(
            {text("y = {0}<group=8, strides=[{1},{1}], pads=[1,1,1,1]>(x, w)", layer, stride),
             {{"x", with_element(noise({1, 8 * width, 12, 12}), 65, extreme)}},
             {{"w", noise({8 * width, width, 3, 3})}}});
      }
    }
  }
}

// The expected positions are PyTorch's, which multiplies a NaN by a weight of 0 too.
TEST_P(ExtremeValues, ANanReachesAllThatInterpolateFromIt) {
  const auto reached = [&](const char* attributes, int64_t position, int64_t length) {
    const ModelText model{text("y = Resize<{}>(x, , , sizes)", attributes),
                          {{"x", with_element(noise({1, 1, 5}), position, NAN)}},
                          {{"sizes", integers({1, 1, length})}}};
    std::string marks;
    for (const double value : model.run(*device)[0].reals()) marks += std::isnan(value) ? 'x' : '.';
    return marks;
  };
  EXPECT_EQ(reached(R"(mode="linear")", 1, 10), "xxxxx.....");
  EXPECT_EQ(reached(R"(mode="linear")", 3, 10), ".....xxxx.");
  EXPECT_EQ(reached(R"(mode="linear", coordinate_transformation_mode="align_corners")", 2, 9),
            "..xxxx...");
  EXPECT_EQ(reached(R"(mode="cubic", coordinate_transformation_mode="align_corners")", 4, 9),
            "....xxxxx");
}

TEST(SplitRuns, KeepANanFromAnyBandInAStatistic) {
  Tensor x = noise({1, 4, 40, 8});
  for (const auto& [channel, row] : {std::pair<size_t, size_t>{0, 0}, {1, 20}, {2, 39}}) {
    x.elements<float>()[((channel * 40) + row) * 8] = NAN;
  }
  const std::unique_ptr<Device> device = make_device("cpu");
  for (const char* nodes : {"y = GlobalMaxPool(x)", "y = ReduceMin<axes=[2,3]>(x)",
                            "y = ReduceL2<axes=[2,3]>(x)", "y = InstanceNormalization(x, s, s)"}) {
    const ModelText model{nodes, {{"x", x}}, {{"s", noise({4})}}};
    const std::shared_ptr<const Plan> plan = split_plan(model, {device.get()}, 64);
    ASSERT_TRUE(plan->is_split());
    EXPECT_TRUE(is_close_everywhere(run_to_end(plan, {x})[0], model.judge()[0])) << nodes;
  }
}

INSTANTIATE_TEST_SUITE_P(EveryBackEnd, ExtremeValues, testing::ValuesIn(back_ends()),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace convserve::test
