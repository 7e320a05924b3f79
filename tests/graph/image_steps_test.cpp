#include "graph/rewrites/image_steps.h"

#include <cmath>

#include "runtime/run.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

Tensor run(const Graph& graph, const Tensor& x, const std::string& back_end) {
  const std::unique_ptr<Device> device = make_device(back_end);
  const auto plan = std::make_shared<Plan>(make_plan(graph, {{.type = x.type()}}, {device.get()}));
  return run_to_end(plan, {x})[0];
}

Graph identity() { return ModelText{"y = Identity(x)", {{"x", noise({1, 1, 1, 1})}}}.optimized(); }

class ImageSteps : public testing::TestWithParam<std::string> {};

TEST_P(ImageSteps, NormalizeSamplesAsTorchvisionDoes) {
  const std::vector<float> mean = {0.485F, 0.456F, 0.406F};
  const std::vector<float> deviation = {0.229F, 0.224F, 0.225F};
  for (const size_t axis : {1, 3}) {
    Graph graph = identity();
    normalize_input(graph, 0, DType::UInt8, {axis, 255, mean, deviation});
    const Shape shape = axis == 1 ? Shape{1, 3, 2, 40} : Shape{1, 2, 40, 3};
    std::vector<double> want;
    for (int i = 0; i < 240; ++i) {
      const int channel = axis == 1 ? i / 80 : i % 3;
      want.push_back(((static_cast<float>(i + 1) / 255) - mean[channel]) / deviation[channel]);
    }
    const Tensor got = run(graph, counting(shape).converted(DType::UInt8), GetParam());
    EXPECT_EQ(got.reals(), want);
  }
}

TEST_P(ImageSteps, GiveTheFirstBestClassAndMarkANan) {
  const Tensor scores =
      floats({1, 1, 4, 3}, {1, 5, 5, -HUGE_VAL, -HUGE_VAL, -HUGE_VAL, 9, NAN, 0, 0, 1, 2});
  for (const auto& [classes, dtype, mark] :
       {std::tuple{3, DType::UInt8, 255}, std::tuple{300, DType::UInt16, 65535}}) {
    Graph graph = identity();
    mask_output(graph, 0, {3, classes});
    const Tensor mask = run(graph, scores, GetParam());
    EXPECT_EQ(mask.type(), (TensorType{dtype, {1, 1, 4, 1}}));
    EXPECT_EQ(mask.integers(), (std::vector<int64_t>{1, 0, mark, 2}));
  }
}

INSTANTIATE_TEST_SUITE_P(BackEnds, ImageSteps, testing::Values("cpu", "reference", "hosted"));

}  // namespace
}  // namespace convserve::test
