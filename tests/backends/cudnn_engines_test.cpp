#include "backends/cuda/conv_engines.h"
#include "base/text.h"
#include "runtime/program.h"
#include "tests/support/forced_splits.h"
#include "tests/support/host_gpu.h"
#include "tests/support/operator_cases.h"
#include "tests/support/random_models.h"

// The real cuDNN chooses engines for GPUs that it is only told about. Nothing runs.
namespace convserve::test {
namespace {

using enum cuda::Precision;

struct Card {
  std::string_view name;
  // Ten times its compute capability.
  int architecture;
  int multiprocessors;
  int shared_kib;
  int cache_mib;
  int clock_mhz;
  int memory_clock_mhz;

  std::string description() const {
    return text(R"({{"schemaVersion":1,"deviceName":"NVIDIA {}","deviceVer":{},"driverVer":13000,
        "multiProcessorCount":{},"maxSharedMemoryPerBlockOptin":{},"l2CacheSize":{},
        "smClockRateKHz":{},"memClockRateKHz":{},"totalGlobalMem":{},
        "maxGridSize":[2147483647,65535,65535],"maxBlockSize":[1024,1024,64],"warpSize":32,
        "regsPerBlock":65536,"maxRegistersPerSM":65536,"maxCtasPerSM":32,
        "maxThreadsPerBlock":1024,"maxThreadsPerSM":2048,"maxSharedMemoryPerBlock":49152,
        "reservedSharedMemoryPerBlock":1024,"supportCoopLaunch":1,"isTccDriver":0,
        "pciDeviceId":0,"cudaDeviceId":0}})",
                name, architecture * 10, multiprocessors, shared_kib << 10, cache_mib << 20,
                clock_mhz * 1000, memory_clock_mhz * 1000, int64_t{80} << 30);
  }
};

class CudnnEngines : public testing::TestWithParam<std::tuple<Card, cuda::Precision>> {
 protected:
  void SetUp() override {
    if (!why_no_cudnn().empty()) GTEST_SKIP() << why_no_cudnn();
  }

  std::unique_ptr<Device> open(const cuda::Tuning& tuning = {}) {
    const auto& [card, precision] = GetParam();
    const auto planner = [&](const cuda::ConvProblem& problem, int64_t most_workspace) {
      ++problems;
      return cuda::load_library().plan_for(card.description(), precision, problem, most_workspace);
    };
    return cuda::make_device("described", with_engines(make_host_gpu(true), planner), precision,
                             int64_t{16} << 30, tuning);
  }

  int problems = 0;
};

// For tests that are too slow to repeat for every pair.
using CudnnEnginesInBulk = CudnnEngines;

TEST_P(CudnnEnginesInBulk, TakeEveryConvolutionOfTheOperatorTable) {
  const std::unique_ptr<Device> device = open();
  for (const OperatorCase& test_case : operator_cases()) {
    if (!test_case.model.nodes.contains("Conv")) continue;
    for (const StepSummary& step : test_case.model.plan(*device).steps) {
      EXPECT_FALSE(step.kernel.starts_with(cuda::kPlainConvolution)) << test_case.model.nodes;
    }
  }
  EXPECT_GT(problems, 50);
}

TEST_P(CudnnEnginesInBulk, TakeEveryConvolutionOfShardedPlans) {
  const std::array devices = {open(), open()};
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 engine(seed);
    const ModelText model = random_model(engine);
    const auto plan = split_plan(model, {devices[0].get(), devices[1].get()}, 1 << 16);
    for (const auto& share : plan->program->devices) {
      for (const Kernel* kernel : share.kernels) {
        EXPECT_FALSE(kernel->name().starts_with(cuda::kPlainConvolution)) << model.nodes;
      }
    }
  }
  EXPECT_GT(problems, 50);
}

// Of the layer in the middle, at a size that real nets have.
std::string kernel_for(const std::string& layer, Device& device) {
  const ModelText model{"a = Conv(x, w) " + layer + " y = Conv(r, w)",
                        {{"x", filled({1, 64, 1, 1}, 0)}},
                        {{"w", filled({64, 64, 1, 1}, 1)},
                         {"square", filled({64, 64, 3, 3}, 1)},
                         {"grouped", filled({64, 8, 3, 3}, 1)},
                         {"b", filled({64}, 1)},
                         {"zero", floats({}, {0})},
                         {"six", floats({}, {6})}}};
  std::vector<StepSummary> steps =
      make_plan(model.optimized(), {{.type = {DType::Float32, {16, 64, 56, 56}}}}, {&device}).steps;
  std::erase_if(steps, [](const StepSummary& step) { return step.op == "Copy"; });
  return steps.at(1).kernel;
}

// Its last resort has no tensor cores. In NHWC at fp32, an A100 has no other for a dilated layer.
bool is_last_resort(const std::string& kernel) { return kernel.starts_with("cudnn:eng0"); }

TEST_P(CudnnEngines, FuseABiasAndAResidualWhereThePlainOneHasAGoodEngine) {
  const std::unique_ptr<Device> device = open();
  int good = 0;
  for (const std::string conv :
       {"Conv(a, w", "Conv<pads=[1,1,1,1]>(a, square", "Conv<pads=[1,1,1,1], group=8>(a, grouped",
        "Conv<pads=[4,4,4,4], dilations=[4,4]>(a, square"}) {
    if (is_last_resort(kernel_for("r = " + conv + ")", *device))) continue;
    ++good;
    for (const std::string rest : {"r = Identity(c)", "r = Add(a, c)"}) {
      const std::string kernel = kernel_for(text("c = {}, b) {}", conv, rest), *device);
      EXPECT_FALSE(kernel.contains("cuda:") || is_last_resort(kernel)) << conv << rest << kernel;
    }
  }
  EXPECT_GE(good, 3);
}

TEST_P(CudnnEngines, HaveAGoodEngineForADilatedLayerInThePrecisionsLayout) {
  const std::string kernel =
      kernel_for("r = Conv<pads=[4,4,4,4], dilations=[4,4]>(a, square)", *open());
  EXPECT_FALSE(is_last_resort(kernel)) << kernel;
}

// cuDNN would fuse these, but with its last resort, or with no promise to keep a NaN.
TEST_P(CudnnEngines, KeepTheBestPlainEngineBeforeAnActivation) {
  const std::unique_ptr<Device> device = open();
  const std::string plain = kernel_for("r = Conv(a, square)", *device);
  for (const std::string activation :
       {"Relu(c)", "Clip(c, zero, six)", "Sigmoid(c)", "Tanh(c)", "Elu(c)"}) {
    EXPECT_EQ(kernel_for("c = Conv(a, square, b) r = " + activation, *device), plain + "+cuda:map");
  }
}

TEST_P(CudnnEngines, AreFoundInEitherLayoutByEitherHeuristic) {
  for (const cuda::Layout layout : {cuda::Layout::ChannelsFirst, cuda::Layout::ChannelsLast}) {
    for (const cuda::Heuristic heuristic : {cuda::Heuristic::A, cuda::Heuristic::B}) {
      const std::unique_ptr<Device> device = open({.layout = layout, .heuristic = heuristic});
      const std::string kernel = kernel_for("c = Conv(a, square, b) r = Relu(c)", *device);
      EXPECT_TRUE(kernel.starts_with("cudnn:")) << kernel;
    }
  }
}

std::string name_of_instance(const testing::TestParamInfo<CudnnEngines::ParamType>& instance) {
  constexpr std::array kNames = {"fp32", "tf32", "fp16", "bf16"};
  const auto& [card, precision] = instance.param;
  return text("{}_{}", card.name, kNames[std::to_underlying(precision)]);
}

constexpr Card kT4{"T4", 75, 40, 64, 4, 1590, 5001};
constexpr Card kA100{"A100", 80, 108, 163, 40, 1410, 1593};
constexpr Card kH100{"H100", 90, 132, 227, 50, 1980, 2619};

INSTANTIATE_TEST_SUITE_P(Described, CudnnEngines,
                         testing::Combine(testing::Values(kA100, kH100),
                                          testing::Values(Fp32, Tf32, Fp16, Bf16)),
                         name_of_instance);
INSTANTIATE_TEST_SUITE_P(DescribedTuring, CudnnEngines,
                         testing::Combine(testing::Values(kT4), testing::Values(Fp32, Fp16)),
                         name_of_instance);
INSTANTIATE_TEST_SUITE_P(Described, CudnnEnginesInBulk,
                         testing::Values(std::tuple{kH100, Fp32}, std::tuple{kH100, Fp16},
                                         std::tuple{kA100, Tf32}, std::tuple{kT4, Fp32},
                                         std::tuple{kT4, Fp16}),
                         name_of_instance);

}  // namespace
}  // namespace convserve::test
