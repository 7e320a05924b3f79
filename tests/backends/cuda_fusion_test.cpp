#include "backends/cuda/conv_engines.h"
#include "runtime/selftest.h"
#include "tests/support/host_gpu.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

using enum cuda::Fusion;
using enum cuda::Precision;

// `layer` makes r from a. The convolutions round it let its tensors have 16 bits.
ModelText between_convolutions(const std::string& layer) {
  return {"a = Conv(x, w) " + layer + " y = Conv(r, w)",
          {{"x", noise({2, 8, 5, 7})}},
          {{"w", noise({8, 8, 1, 1})},
           {"depthwise", noise({8, 1, 1, 1})},
           {"b", noise({8})},
           {"zero", floats({}, {0})},
           {"half", floats({}, {0.5})},
           {"one", floats({}, {1})}},
          20};
}

// The kernel of the layer in the middle, whose result must be right.
std::string kernel_of(const std::string& layer, Device& device) {
  const ModelText model = between_convolutions(layer);
  EXPECT_TRUE(is_close(model.run(device)[0], model.judge()[0], device.traits().tolerance)) << layer;
  std::vector<StepSummary> steps = model.plan(device).steps;
  std::erase_if(steps, [](const StepSummary& step) { return step.op == "Copy"; });
  EXPECT_EQ(steps.size(), 3) << layer;
  return steps[1].kernel;
}

void expect_fusion(const std::vector<std::string>& layers, std::vector<cuda::Fusion> fusing) {
  for (const cuda::Precision precision : {Fp32, Fp16, Bf16}) {
    for (const cuda::Fusion fusion : {Off, Ready, Compiled}) {
      const std::unique_ptr<Device> device = on_host(precision, true, {fusion});
      for (const std::string& layer : layers) {
        EXPECT_EQ(kernel_of(layer, *device), std::ranges::contains(fusing, fusion)
                                                 ? "cudnn:host_fused"
                                                 : "cudnn:host+cuda:map")
            << layer;
      }
    }
  }
}

TEST(CudaFusion, OffersAResidualAndABias) {
  expect_fusion({"r = Conv(a, w, b)", "c = Conv(a, w) r = Add(a, c)",
                 "c = Conv(a, w, b) r = Add(c, a)", "r = ConvTranspose(a, w, b)"},
                {Ready, Compiled});
}

TEST(CudaFusion, CompilesEnginesOnlyWhenAllowed) {
  std::vector<std::string> layers = {
      "c = Conv(a, w, b) s = Sigmoid(c) r = Mul(c, s)", "c = Conv(a, w) r = Relu(c)",
      "c = Conv(a, w, b) s = Add(c, a) r = Relu(s)", "c = ConvTranspose(a, w, b) r = Relu(c)"};
  for (const std::string activation :
       {"LeakyRelu<alpha=0.3>(c)", "Clip(c, zero, one)", "Clip(c, zero)", "Sigmoid(c)", "Tanh(c)",
        "Elu<alpha=0.7>(c)", "Gelu(c)", R"(Gelu<approximate="tanh">(c))", "Softplus(c)"}) {
    layers.push_back("c = Conv(a, w, b) r = " + activation);
  }
  expect_fusion(layers, {Compiled});
}

TEST(CudaFusion, LeavesAllOfAnEpilogueToOurKernelIfAnyOfItMustBe) {
  expect_fusion(
      {"c = Conv(a, w, b) r = HardSwish(c)", "c = Conv(a, w, b) r = Clip(c, half, one)",
       "c = Conv(a, w, b) s = Relu(c) r = Add(s, a)", "c = Conv(a, w, b) r = Mul(c, a)",
       "c = Conv(a, w, b) r = LeakyRelu<alpha=2.0>(c)", "r = Conv<group=8>(a, depthwise, b)",
       "r = ConvTranspose<group=8>(a, depthwise, b)"},
      {});
}

TEST(CudaFusion, PlansEachProblemOnceWhileALayerHasIt) {
  const std::shared_ptr<cuda::Gpu> gpu = make_host_gpu(true);
  cuda::ConvEngines engines(*gpu, Ready, cuda::Heuristic::A, 1 << 20);
  cuda::ConvProblem problem{.input = {1, 8, 9, 9},
                            .weights = {8, 8, 1, 1},
                            .output = {1, 8, 9, 9},
                            .strides = {1, 1},
                            .dilations = {1, 1},
                            .pads = {0, 0}};
  const auto plain = engines.choose(problem);
  EXPECT_EQ(engines.choose(problem), plain);
  problem.has_bias = true;
  EXPECT_TRUE(engines.choose(problem)->is_fused);
  EXPECT_FALSE(plain->is_fused);
  EXPECT_EQ(plain.use_count(), 1);
}

TEST(CudaFusion, PassesTheSelftestInEveryForm) {
  for (const cuda::Precision precision : {Fp32, Fp16, Bf16}) {
    for (const auto& [fuses, fusion] : {std::pair{false, Ready}, {true, Ready}, {true, Compiled}}) {
      for (const SelftestResult& result : selftest(*on_host(precision, fuses, {fusion}))) {
        EXPECT_EQ(result.failure, "") << result.name;
      }
    }
  }
}

}  // namespace
}  // namespace convserve::test
