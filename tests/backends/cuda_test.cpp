#include <algorithm>
#include <cstring>

#include "backends/cuda/cuda_device.h"
#include "graph/copy.h"
#include "runtime/program.h"
#include "runtime/run.h"
#include "runtime/selftest.h"
#include "runtime/slow_layers.h"
#include "tests/support/host_gpu.h"
#include "tests/support/models.h"
#include "tests/support/operator_cases.h"

namespace convserve::test {
namespace {

using cuda::Precision;

ModelText residual_block() {
  return {"a = Conv<pads=[1,1,1,1]>(x, w, b) s = Add(a, x) y = Relu(s)",
          {{"x", noise({1, 8, 9, 7})}},
          {{"w", noise({8, 8, 3, 3})}, {"b", noise({8})}}};
}

TEST(CudaOnHost, InterpolatesOnEveryAxis) {
  const ModelText model{R"(y = Resize<mode="linear">(x, , , sizes))",
                        {{"x", noise({2, 2, 3, 2, 2, 2, 3})}},
                        {{"sizes", integers({3, 3, 2, 3, 3, 3, 4})}}};
  EXPECT_TRUE(is_close(model.run(*on_host(Precision::Fp32, true))[0], model.judge()[0]));
}

TEST(CudaOnHost, FusesWhereAnEngineOffersAndHoldsWeightsOnce) {
  for (const bool fuses : {false, true}) {
    const std::unique_ptr<Device> device =
        on_host(Precision::Fp32, fuses, {cuda::Fusion::Compiled});
    const Plan plan = residual_block().plan(*device);
    EXPECT_EQ(plan.steps.at(0).kernel, fuses ? "cudnn:host_fused" : "cudnn:host+cuda:map");
    EXPECT_EQ(plan.shares[0].weight_bytes, ((8 * 8 * 9) + 8) * 4);
    EXPECT_EQ(device->memory().used(), plan.shares[0].weight_bytes);
  }
}

TEST(CudaOnHost, DeclaresTheTrueAlignmentOfASlice) {
  const ModelText model{
      "s = Slice(x, from, to) r = Reshape(s, shape) t = Transpose<perm=[0,3,1,2]>(r) y = Conv(t, "
      "w)",
      {{"x", noise({40})}},
      {{"from", integers({1})},
       {"to", integers({37})},
       {"shape", integers({1, 3, 3, 4})},
       {"w", noise({4, 4, 2, 2})}}};
  EXPECT_TRUE(is_close(model.run(*make_device("hostedNhwc"))[0], model.judge()[0]));
  const ModelText planes{
      "s = Slice(x, from, to, from) y = Conv(s, w)",
      {{"x", noise({1, 4, 3, 3})}},
      {{"from", integers({1})}, {"to", integers({4})}, {"w", noise({4, 3, 2, 2})}}};
  EXPECT_TRUE(is_close(planes.run(*make_device("hosted"))[0], planes.judge()[0]));
}

void expect_convolutions_without_engines(const std::shared_ptr<cuda::Gpu>& gpu) {
  const auto device = cuda::make_device("bare", gpu, Precision::Fp32, 1 << 30);
  EXPECT_EQ(residual_block().plan(*device).steps.at(0).kernel, "cuda:conv+cuda:map");
  for (const OperatorCase& test_case : operator_cases()) {
    const ModelText& model = test_case.model;
    if (!model.nodes.contains("Conv")) continue;
    EXPECT_TRUE(is_close(model.run(*device)[0], model.judge()[0])) << model.nodes;
  }
}

TEST(CudaOnHost, ConvolvesWhatNoEngineTakes) {
  expect_convolutions_without_engines(without_engines(make_host_gpu(true)));
  const auto halves =
      cuda::make_device("bare", without_engines(make_host_gpu(true)), Precision::Fp16, 1 << 30);
  for (const SelftestResult& result : selftest(*halves))
    EXPECT_EQ(result.failure, "") << result.name;
}

TEST(CudaOnHost, GivesCudnnFewerThanTwoToThe31Elements) {
  const std::unique_ptr<Device> device = on_host(Precision::Fp32, true);
  const Op op = Conv{{{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}};
  const View weights = View::row_major({DType::Float32, {1, 1, 1, 1}});
  for (const auto& [width, kernel] : {std::pair{65535, "cudnn:host"}, {65536, "cuda:conv"}}) {
    const View image = View::row_major({DType::Float32, {1, 1, 32768, width}});
    EXPECT_EQ(device->compile({op, {{image}, {weights}}, image})->name(), kernel);
  }
}

void expect_float64_layers(Device& device) {
  for (const std::string layer :
       {"Conv<pads=[1,0,0,1]>(d, v)", "ConvTranspose(d, v)", "MatMul(d, v)", "MatMul(v, d)"}) {
    const ModelText model{
        "d = Cast<to=11>(x) v = Cast<to=11>(w) r = " + layer + " y = Cast<to=1>(r)",
        {{"x", noise({2, 2, 3, 3})}},
        {{"w", noise({2, 2, 3, 3})}}};
    EXPECT_TRUE(is_close(model.run(device)[0], model.judge()[0])) << layer;
  }
}

TEST(CudaOnHost, RunsLayersInFloat64) { expect_float64_layers(*on_host(Precision::Fp32, true)); }

TEST(CudaOnHost, ReducesLargeTensorsInSeveralRounds) {
  for (const std::string nodes :
       {"y = GlobalAveragePool(x)", "y = ReduceMax<axes=[1,2]>(x)",
        "f = Flatten(x) y = LogSoftmax(f)", "y = InstanceNormalization(x, s, s)"}) {
    const ModelText model{nodes, {{"x", noise({1, 2, 400, 101})}}, {{"s", noise({2})}}};
    EXPECT_TRUE(is_close(model.run(*on_host(Precision::Fp32, true))[0], model.judge()[0])) << nodes;
  }
}

// With channels last, these take four elements at a time along the channels or across them.
void expect_wide_reductions(Device& device) {
  for (const std::string nodes :
       {"y = GlobalAveragePool(m)", "y = InstanceNormalization(m, s, s)", "y = Softmax<axis=1>(m)",
        "y = Softmax<axis=2>(m)", "y = ReduceL2<axes=[1,3]>(m)", "y = ReduceMin<axes=[0,3]>(m)",
        "r = Round(m) a = ArgMax<axis=1, select_last_index=1>(r) y = Cast<to=1>(a)",
        "r = Round(m) a = ArgMin<axis=3>(r) y = Cast<to=1>(a)"}) {
    for (const Shape& shape : {Shape{2, 4, 3, 5}, {2, 72, 35, 3}, {1, 8, 5, 70}}) {
      const ModelText model{"m = MaxPool<kernel_shape=[1,1]>(x) " + nodes,
                            {{"x", noise(shape)}},
                            {{"s", noise({shape[1]})}}};
      EXPECT_TRUE(is_close(model.run(device)[0], model.judge()[0])) << nodes << format_shape(shape);
    }
  }
}

TEST(CudaOnHost, ReducesFourElementsAtATime) {
  for (const char* back_end : {"hosted", "hostedNhwc"})
    expect_wide_reductions(*make_device(back_end));
}

TEST(CudaOnHost, WarnsOfConvolutionsThatNoEngineTakes) {
  const auto bare =
      cuda::make_device("bare", without_engines(make_host_gpu(true)), Precision::Fp32, 1 << 30);
  testing::internal::CaptureStderr();
  warn_of_slow_layers("quick", residual_block().plan(*on_host(Precision::Fp32, false)));
  warn_of_slow_layers("slow", residual_block().plan(*bare));
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(log.contains("model slow: cuDNN has no engine for 1 of")) << log;
  EXPECT_FALSE(log.contains("quick")) << log;
}

void expect_faults(Device& device) {
  ModelText gather{"y = Gather(x, i)", {{"x", noise({4})}, {"i", integers({1, 4})}}};
  EXPECT_TRUE(fails_with([&] { gather.run(device); }, {"out of range"}));
  const ModelText divide{
      "y = Div(x, z)", {{"x", integers({1})}, {"z", integers({0})}}, {}, 17, {{"y", DType::Int64}}};
  EXPECT_TRUE(fails_with([&] { divide.run(device); }, {"divided by zero"}));
  gather.inputs[1].second = integers({1, -4});
  EXPECT_TRUE(is_close(gather.run(device)[0], gather.judge()[0]));
}

TEST(CudaOnHost, ReportsBadData) { expect_faults(*on_host(Precision::Fp32, true)); }

TEST(PeerCopies, CoverAHaloWithOneRectangleAndAnyOtherLayoutWithSeveral) {
  const Tensor source = counting({2, 4, 5, 6});
  const View whole = View::row_major(source.type());
  for (const auto& [order, wanted] :
       {std::pair{AxisOrder{0, 1, 2, 3}, 1}, {AxisOrder{0, 2, 3, 1}, 20}}) {
    View halo = whole;
    halo.region[3] = {0, 2};
    const View to = View::dense({DType::Float32, halo.shape()}, order);
    Tensor got({DType::Float32, halo.shape()});
    Tensor want(got.type());
    copy_elements(halo, source.data(), to, want.data());
    int rectangles = 0;
    for_each_rectangle(halo, to, INT32_MAX, [&](const Rectangle& part) {
      ++rectangles;
      EXPECT_GE(std::min(part.source_pitch, part.target_pitch), part.row_bytes);
      for (int64_t row = 0; row < part.rows; ++row) {
        std::memcpy(got.data() + part.target_offset + (row * part.target_pitch),
                    source.data() + part.source_offset + (row * part.source_pitch), part.row_bytes);
      }
    });
    EXPECT_EQ(got.bytes(), want.bytes());
    EXPECT_EQ(rectangles, wanted);
  }
}

TEST(Cudnn, ChecksGeometryWithoutAGpu) {
  if (!why_no_cudnn().empty()) GTEST_SKIP() << why_no_cudnn();
  for (const bool is_transposed : {false, true}) {
    cuda::ConvProblem problem{.is_transposed = is_transposed,
                              .input = {1, 8, 9, 9},
                              .weights = {8, 4, 3, 3},
                              .output = {1, 8, 9, 9},
                              .strides = {1, 1},
                              .dilations = {2, 2},
                              .pads = {2, 2}};
    cuda::load_library().check(problem);
    problem.output[3] = 10;
    EXPECT_TRUE(fails_with([&] { cuda::load_library().check(problem); }, {"cuDNN"}));
  }
}

TEST(OnAGpu, ReportsBadDataAndCarriesOn) {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  expect_faults(*make_device("gpu"));
}

TEST(OnAGpu, ConvolvesWhatNoEngineTakes) {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  expect_convolutions_without_engines(
      without_engines(cuda::load_library().open(0, Precision::Fp32, {})));
}

TEST(OnAGpu, ReducesFourElementsAtATime) {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  for (const char* back_end : {"gpu", "gpuNhwc"}) expect_wide_reductions(*make_device(back_end));
}

TEST(OnAGpu, RunsLayersInFloat64) {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  expect_float64_layers(*make_device("gpu"));
}

TEST(OnAGpu, SurvivesRunningOutOfMemory) {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  const std::unique_ptr<Device> device = make_device("gpu", int64_t{1} << 50);
  EXPECT_TRUE(fails_with([&] { device->memory().allocate(int64_t{1} << 44); }, {"out of memory"}));
  EXPECT_FALSE(device->stream().is_broken());
  const ModelText model = residual_block();
  EXPECT_TRUE(is_close(model.run(*device)[0], model.judge()[0]));
}

TEST(OnAGpu, ReplaysItsGraphOnNewInputs) {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  const std::unique_ptr<Device> device = make_device("gpu");
  ModelText model = residual_block();
  const auto plan = std::make_shared<const Plan>(model.plan(*device));
  for (int request = 0; request < 4; ++request) {
    model.inputs[0].second = noise({1, 8, 9, 7});
    EXPECT_TRUE(is_close(run_to_end(plan, model.input_values())[0], model.judge()[0]));
  }
}

// Counts the calls that reach a kernel, and fails one of them.
class CountedKernel : public Kernel {
 public:
  CountedKernel(std::unique_ptr<Kernel> inner, int failing_call)
      : inner_(std::move(inner)), failing_call_(failing_call) {}

  std::string name() const override { return inner_->name(); }
  int calls() const { return calls_; }

  void run(const KernelArguments& arguments) const override {
    inner_->run(arguments);
    if (++calls_ == failing_call_) fail(Code::Internal, "it cannot be captured");
  }

 private:
  std::unique_ptr<Kernel> inner_;
  int failing_call_;
  mutable int calls_ = 0;
};

TEST(OnAGpu, CapturesRealLayersOnceAndRunsWithoutAGraphIfThatFails) {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  const std::unique_ptr<Device> device = make_device("gpu");
  const ModelText model{"a = Conv<group=2>(x, w, b) r = Relu(a) y = MatMul(r, m)",
                        {{"x", noise({1, 8, 9, 7})}},
                        {{"w", noise({8, 4, 3, 3})}, {"b", noise({8})}, {"m", noise({5, 6})}}};
  for (const auto& [failing_call, calls] : {std::pair{0, 2}, {2, 5}}) {
    const auto plan = std::make_shared<const Plan>(model.plan(*device));
    auto& kernel = std::get<0>(plan->program->passes[0])->steps.back().kernel;
    kernel = std::make_unique<CountedKernel>(std::move(kernel), failing_call);
    for (int request = 0; request < 4; ++request) {
      EXPECT_TRUE(is_close(run_to_end(plan, model.input_values())[0], model.judge()[0]));
    }
    EXPECT_EQ(static_cast<CountedKernel&>(*kernel).calls(), calls);
    EXPECT_EQ(device->stream().take_warning().has_value(), failing_call > 0);
  }
}

}  // namespace
}  // namespace convserve::test
