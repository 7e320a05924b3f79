#include "backends/cpu/conv/choose_kernel.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "backends/reference/reference.h"
#include "base/text.h"
#include "graph/copy.h"
#include "tests/support/instruction_sets.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

std::vector<const cpu::Microkernels*> every_simd() {
  return for_every_instruction_set(cpu::best_microkernels);
}

// A region, channels-last, with `gap` unused floats after each pixel but the last. They hold a
// value that spoils any result that reads it.
struct Pitched {
  static constexpr float kUnused = 1e20F;

  Pitched(const TensorType& type, const Box& region, size_t channel_axis, int64_t gap) {
    AxisOrder order = row_major_order(region.size());
    std::erase(order, channel_axis);
    order.push_back(channel_axis);
    Shape padded = extents(region);
    padded[channel_axis] += gap;
    view = {type.dtype, type.shape, region, dense_strides(padded, order)};
    floats.assign(view.span(), kUnused);
  }

  std::byte* data() { return reinterpret_cast<std::byte*>(floats.data()); }

  void fill_from(const Tensor& whole) {
    View part = View::row_major(whole.type());
    const int64_t offset = part.offset_of(origin(view.region));
    part.region = view.region;
    copy_elements(part, whole.data() + (offset * 4), view, data());
  }

  // Leaves its place unused.
  Tensor take() {
    Tensor result({DType::Float32, view.shape()});
    View dense = view;
    dense.strides = View::row_major(result.type()).strides;
    copy_elements(view, data(), dense, result.data());
    dense.strides.assign(view.rank(), 0);
    copy_elements(dense, reinterpret_cast<const std::byte*>(&kUnused), view, data());
    return result;
  }

  View view;
  std::vector<float> floats;
};

struct Layer {
  Layer(Op given, std::vector<std::optional<Tensor>> operands)
      : op(std::move(given)), inputs(std::move(operands)) {}

  // Resolves the operator.
  Shape output_shape() {
    Graph graph;
    std::vector<ValueId> ids;
    std::vector<BoundInput> bound;
    for (size_t i = 0; i < 2; ++i) {
      bound.push_back({input(i).type()});
      ids.push_back(graph.add_input({.name = std::to_string(i)}));
    }
    graph.outputs = {{.name = "y", .value = graph.add(op, ids)}};
    graph = specialize(graph, bound, reference::evaluate);
    op = graph.nodes[graph.outputs[0].value].op;
    return graph.nodes[graph.outputs[0].value].type.shape;
  }

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it throws, which fails the test.
  const Tensor& input(size_t i) const { return inputs[i].value(); }

  Tensor judge(const Shape& shape) const {
    std::vector<const Tensor*> operands;
    operands.reserve(inputs.size());
    for (const auto& operand : inputs) operands.push_back(operand ? &*operand : nullptr);
    return reference::evaluate(op, operands, {DType::Float32, shape});
  }

  Op op;
  std::vector<std::optional<Tensor>> inputs;
};

struct Outcome {
  // Empty if the layer is left to oneDNN.
  std::string kernel;
  Tensor got;
  Tensor want;
  std::unique_ptr<Kernel> compiled;
};

Outcome run(const Layer& layer, const Tensor& whole, const Box& region, int64_t gap,
            const cpu::Machine& machine) {
  const size_t channel_axis = is_any_of<MatMul>(layer.op) ? region.size() - 1 : 1;
  Pitched output(whole.type(), region, channel_axis, gap);
  KernelRequest request{.op = layer.op, .inputs = {}, .output = output.view};
  std::vector<Pitched> images;
  images.reserve(layer.inputs.size());
  std::vector<const std::byte*> addresses;
  for (size_t i = 0; i < layer.inputs.size(); ++i) {
    if (!layer.inputs[i]) {
      request.inputs.push_back({.is_present = false});
      addresses.push_back(nullptr);
      continue;
    }
    const Tensor& value = layer.input(i);
    if (i == 0 || (i >= kFirstEpilogueInput && value.shape() == whole.shape())) {
      const Box read = footprint(layer.op, {i, value.shape(), whole.shape(), region});
      if (is_empty(read)) return {};
      images.emplace_back(value.type(), read, channel_axis, gap).fill_from(value);
      request.inputs.push_back({images.back().view});
      addresses.push_back(images.back().data());
    } else {
      request.inputs.push_back({View::row_major(value.type()), &value});
      addresses.push_back(value.data());
    }
  }
  std::unique_ptr<Kernel> kernel = cpu::choose_conv_kernel(request, machine);
  EXPECT_EQ(kernel != nullptr, cpu::has_conv_kernel(request, machine));
  if (!kernel) return {};
  std::vector<std::byte> scratch(kernel->scratch_bytes(), std::byte{0x7e});
  kernel->run({addresses, output.data(), scratch.data(), Team(machine.threads)});

  Outcome outcome{kernel->name(), output.take()};
  EXPECT_EQ(std::ranges::count(output.floats, Pitched::kUnused), std::ssize(output.floats));
  output.fill_from(whole);
  outcome.want = output.take();
  outcome.compiled = std::move(kernel);
  return outcome;
}

// Outputs that read a huge number may lose digits to it. They are left out, by wanting a NaN.
testing::AssertionResult is_close_where_known(const Outcome& outcome) {
  std::vector<double> got = outcome.got.reals();
  const std::vector<double> want = outcome.want.reals();
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isnan(want[i])) got[i] = want[i];
  }
  return is_close_everywhere(floats(outcome.got.shape(), got), outcome.want);
}

class ConvKernels : public testing::Test {
 protected:
  int64_t pick(const Shape& choices) { return choices[engine() % choices.size()]; }

  cpu::Machine machine(const cpu::Microkernels& simd) {
    return {simd, static_cast<int>(pick({1, 2, 3})), pick({16 << 10, 1 << 20}), INT64_MAX, weights};
  }

  Layer random_convolution(int64_t family) {
    const bool is_tiled = family < 2;
    const bool is_depthwise = family == 2;
    const bool is_transposed = family == 3;
    int64_t groups = pick({1, 1, 1, 2, 8});
    int64_t inputs = groups > 1 ? pick({2, 4, 16}) : pick({3, 8, 16, 19, 48, 80});
    int64_t outputs = groups > 1 ? pick({inputs, inputs, 5}) : pick({1, 3, 12, 16, 24, 40, 70});
    if (is_depthwise) inputs = outputs = pick({1, 1, 1, 2, 4, 8, 16});
    if (is_depthwise) groups = inputs > 4 ? 3 : pick({16, 21, 48});
    const Shape narrow_taps = inputs > 1 ? Shape{3} : Shape{1, 3, 5, 7, 9, 11};
    Window window;
    Shape x = {pick({1, 1, 2}), groups * inputs};
    Shape w = is_transposed ? Shape{groups * inputs, outputs} : Shape{groups * outputs, inputs};
    const int64_t side = groups * inputs * outputs > 1000 ? 6 : pick({9, 17});
    for (int64_t axis = is_tiled ? 0 : pick({0, 0, 0, 1}); axis < 2; ++axis) {
      w.push_back(is_tiled ? 3 : is_depthwise ? pick(narrow_taps) : pick({1, 1, 2, 3, 4}));
      window.strides.push_back(is_tiled ? 1 : pick({1, 1, 2}));
      window.dilations.push_back(pick({1, 1, 1, 2, 3}));
      const int64_t span = (w.back() - 1) * window.dilations.back();
      window.pads_before.push_back(pick({0, span / 2, span / 2, is_transposed ? 0 : span + 1}));
      window.pads_after.push_back(pick({0, span / 2}));
      x.push_back(side + pick({0, 1, 2}) + (is_transposed ? -4 : span - window.pads_after.back()));
    }
    std::optional<Tensor> bias;
    if (pick({0, 1}) == 1) bias = noise({groups * outputs});
    return {is_transposed ? Op(ConvTranspose{window, groups}) : Op(Conv{window, groups}),
            {noise(x), noise(w), bias}};
  }

  Layer random_product() {
    const int64_t depth = pick({1, 7, 33, 256});
    const int64_t outputs = pick({2, 9, 32, 100});
    const bool is_transposed = pick({0, 1}) == 1;
    return {MatMul{.transpose_b = is_transposed},
            {noise({pick({1, 3}), pick({1, 5, 50}), depth}),
             noise(is_transposed ? Shape{outputs, depth} : Shape{depth, outputs}), std::nullopt}};
  }

  void add_random_epilogue(Layer& layer, const Shape& output) {
    Shape per_channel(is_any_of<MatMul>(layer.op) ? 1 : output.size() - 1, 1);
    per_channel[0] = output[output.size() - per_channel.size()];
    for (int64_t steps = pick({0, 1, 2, 4}); steps > 0; --steps) {
      if (pick({0, 1}) == 0) {
        const std::array kinds = {UnaryKind::Relu, UnaryKind::Clip, UnaryKind::LeakyRelu};
        epilogue_of(layer.op)->emplace_back(Unary{kinds[engine() % 3], -0.5F, 20});
        continue;
      }
      const std::array kinds = {BinaryKind::Add, BinaryKind::Add, BinaryKind::Mul,
                                BinaryKind::PRelu};
      epilogue_of(layer.op)->emplace_back(Binary{kinds[engine() % 4]});
      layer.inputs.emplace_back(noise(std::array{output, per_channel, Shape{}}[engine() % 3]));
    }
  }

  // Every other time, it is the whole.
  Box random_region(const Layer& layer, const Shape& shape) {
    Box box = whole_box(shape);
    if (is_any_of<MatMul>(layer.op) || pick({0, 1}) == 0) return box;
    for (size_t axis = 2; axis < box.size(); ++axis) {
      box[axis] = {pick({0, shape[axis] / 3}), shape[axis] - pick({0, shape[axis] / 3})};
    }
    return box;
  }

  std::mt19937 engine{1};  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  DeviceMemory memory{INT64_MAX, allocate_host_pages};
  WeightStore weights{memory};
};

TEST_F(ConvKernels, MatchTheReferenceOnEveryInstructionSet) {
  const std::vector<const cpu::Microkernels*> simds = every_simd();
  std::map<std::string, int> uses;
  for (int i = 0; i < 360; ++i) {
    Layer layer = i % 6 == 5 ? random_product() : random_convolution(i % 6);
    const Shape shape = layer.output_shape();
    add_random_epilogue(layer, shape);
    const Tensor whole = layer.judge(shape);
    for (size_t round = 0; round < 2 * simds.size(); ++round) {
      const Outcome outcome = run(layer, whole, random_region(layer, shape), pick({0, 0, 5}),
                                  machine(*simds[round / 2]));
      ++uses[outcome.kernel];
      ASSERT_TRUE(is_close(outcome.got, outcome.want))
          << text("layer {}: {} by {} on {}", i, format_shape(layer.input(0).shape()),
                  format_shape(layer.input(1).shape()), outcome.kernel);
    }
  }
  for (const cpu::Microkernels* simd : simds) {
    for (const char* kernel : {"winograd", "direct", "dot", "depthwise", "grouped"}) {
      EXPECT_GE(uses[text("{}:{}", kernel, simd->name)], 10) << kernel << " on " << simd->name;
    }
  }
}

// The sparse product passes over a zero, and the dense one adds a tiny number, which changes no
// sum.
TEST_F(ConvKernels, GiveTheSameNumbersWhetherOrNotTheyPassOverZeros) {
  for (int i = 0; i < 40; ++i) {
    const int64_t inputs = pick({32, 70, 200, 1100});
    const int64_t outputs = pick({64, 100, 128, 150, 256});
    const int64_t side = inputs > 100 ? 1 : pick({1, 2, 3});
    const Window window{.strides = {side > 1 ? 2 : 1, 1}, .pads_before = {side / 2, 0}};
    Tensor x = noise({pick({1, 2}), inputs, pick({3, 4}), inputs > 100 ? 3 : 9});
    Layer layer{Conv{window}, {x, noise({outputs, inputs, side, side}), noise({outputs})}};
    const Shape shape = layer.output_shape();
    add_random_epilogue(layer, shape);
    const std::span<float> values = x.elements<float>();
    std::ranges::replace_if(values, [&](float /*value*/) { return engine() % 8 != 0; }, 0.0F);
    if (i % 4 == 0) values[engine() % values.size()] = NAN;
    const Tensor whole = layer.judge(shape);
    for (const cpu::Microkernels* simd : every_simd()) {
      const cpu::Machine chosen = machine(*simd);
      const Outcome sparse = run(layer, whole, whole_box(shape), 0, chosen);
      ASSERT_TRUE(is_close_everywhere(sparse.got, whole)) << "layer " << i << " on " << simd->name;
      std::ranges::replace(values, 0.0F, 1e-30F);
      const Outcome dense = run(layer, whole, whole_box(shape), 0, chosen);
      std::ranges::replace(values, 1e-30F, 0.0F);
      EXPECT_TRUE(dense.got.bytes() == sparse.got.bytes()) << "layer " << i << " on " << simd->name;
    }
  }
}

TEST_F(ConvKernels, MultiplyAZeroByAWeightThatIsNotFinite) {
  Tensor filters = noise({128, 64, 1, 1});
  filters.elements<float>()[70] = INFINITY;
  Layer layer{Conv{}, {filled({1, 64, 4, 4}, 0), filters, std::nullopt}};
  const Tensor whole = layer.judge(layer.output_shape());
  ASSERT_TRUE(std::isnan(whole.reals()[16]));
  for (const cpu::Microkernels* simd : every_simd()) {
    const Outcome outcome = run(layer, whole, whole_box(whole.shape()), 0, machine(*simd));
    EXPECT_TRUE(is_close_everywhere(outcome.got, whole)) << simd->name;
  }
}

// With an odd depth, one input is paired with itself, and an infinity must not meet a zero there.
TEST_F(ConvKernels, KeepAnInfinityWhereTheyMultiplyPairs) {
  for (const int64_t inputs : {9, 40, 41, 1201}) {
    for (const int64_t outputs : {5, 8, 16, 24, 40}) {
      Tensor x = noise({1, inputs, 2, 9});
      for (const int64_t channel : {int64_t{0}, inputs - 1})
        x.elements<float>()[(channel * 18) + (channel > 0 ? 7 : 0)] = INFINITY;
      Layer layer{Conv{}, {x, noise({outputs, inputs, 1, 1}), noise({outputs})}};
      const Tensor whole = layer.judge(layer.output_shape());
      for (const cpu::Microkernels* simd : every_simd()) {
        const Outcome outcome = run(layer, whole, whole_box(whole.shape()), 0, machine(*simd));
        EXPECT_TRUE(is_close_everywhere(outcome.got, whole))
            << inputs << " to " << outputs << " on " << simd->name;
      }
    }
  }
}

// With wide vectors, the stride decides how 320 filters are cut into blocks.
TEST_F(ConvKernels, PackFiltersAgainForALayerThatCutsThemOtherwise) {
  const cpu::Machine chosen = machine(cpu::best_microkernels());
  const Tensor filters = noise({320, 8, 3, 3});
  const Tensor x = noise({1, 8, 7, 7});
  std::vector<std::unique_ptr<Kernel>> kept;
  for (const int64_t stride : {1, 2}) {
    Layer layer{Conv{Window{.strides = {stride, stride}}}, {x, filters, std::nullopt}};
    const Tensor whole = layer.judge(layer.output_shape());
    Outcome outcome = run(layer, whole, whole_box(whole.shape()), 0, chosen);
    EXPECT_TRUE(is_close(outcome.got, whole)) << "stride " << stride;
    kept.push_back(std::move(outcome.compiled));
  }
}

TEST_F(ConvKernels, TransposeAMatrixOfAnyShape) {
  for (const cpu::Microkernels* simd : every_simd()) {
    for (int i = 0; i < 200; ++i) {
      const int64_t rows = pick({1, 2, 3, 4, 7, 37});
      const int64_t columns = pick({1, 2, 3, 4, 7, 37});
      const int64_t from_pitch = columns + pick({0, 0, 1});
      const int64_t to_pitch = rows + pick({0, 0, 1});
      const Tensor from = counting({rows, from_pitch});
      std::vector<float> got(columns * to_pitch);
      std::vector<float> want = got;
      for_each_index(whole_box({rows, columns}), [&](const Index& at) {
        want[(at[1] * to_pitch) + at[0]] = from.elements<float>()[(at[0] * from_pitch) + at[1]];
      });
      simd->transpose({from.elements<float>().data(), from_pitch}, {got.data(), to_pitch}, rows,
                      columns);
      ASSERT_EQ(got, want) << rows << " by " << columns << " on " << simd->name;
    }
  }
}

TEST_F(ConvKernels, KeepAnExtremeValueToTheOutputsThatReadIt) {
  const std::array extremes = {NAN, INFINITY, 3e3F, -9999.0F, 1e7F, 1e20F, -3.4e38F};
  int tiled = 0;
  // A processor with fewer instruction sets needs more layers to meet Winograd as often.
  for (int i = 0; i < 140 || (tiled < 30 && i < 1000); ++i) {
    Layer layer = random_convolution(i % 5);
    const Shape shape = layer.output_shape();
    add_random_epilogue(layer, shape);
    Tensor x = layer.input(0);
    float& element = x.elements<float>()[engine() % x.size()];
    element = NAN;
    const Tensor reached = layer.judge(shape);
    element = extremes[i % extremes.size()];
    for (const cpu::Microkernels* simd : every_simd()) {
      const Outcome outcome = run(layer, reached, random_region(layer, shape), 0, machine(*simd));
      if (outcome.kernel.empty()) continue;
      tiled += outcome.kernel.starts_with("winograd") ? 1 : 0;
      ASSERT_TRUE(std::isnan(element) ? is_close_everywhere(outcome.got, outcome.want)
                                      : is_close_where_known(outcome))
          << "layer " << i << " on " << outcome.kernel;
    }
  }
  EXPECT_GE(tiled, 30);
}

// Holes of any shape, in one channel, where equal values have the best chance to cancel.
TEST_F(ConvKernels, FindAMarkerOfAnyShape) {
  for (const int64_t one_in : {2, 4, 16, 64}) {
    Tensor x = noise({1, 16, 34, 34});
    Layer layer{Conv{}, {x, noise({16, 16, 3, 3}), std::nullopt}};
    const std::span<float> first_channel = x.elements<float>().first(size_t{34} * 34);
    for (size_t i = 0; i < first_channel.size(); ++i) {
      if (i % 34 % 11 < 6 && engine() % one_in == 0) first_channel[i] = NAN;
    }
    const Tensor reached = layer.judge(layer.output_shape());
    std::ranges::replace_if(first_channel, [](float value) { return std::isnan(value); }, -9999.0F);
    for (const cpu::Microkernels* simd : every_simd()) {
      const Outcome outcome = run(layer, reached, whole_box(reached.shape()), 0, machine(*simd));
      EXPECT_TRUE(outcome.kernel.starts_with("winograd"));
      EXPECT_TRUE(is_close_where_known(outcome)) << "one in " << one_in << " on " << simd->name;
    }
  }
}

// As when one band is in metres and another a fraction, and the filters make up for it.
TEST_F(ConvKernels, FindAMarkerAmongChannelsOfALargerScale) {
  Tensor x = noise({1, 16, 20, 20});
  Tensor w = noise({16, 16, 3, 3});
  for (float& value : x.elements<float>().subspan(400)) value *= 1e5F;
  for (int64_t i = 0; i < w.size(); ++i) w.elements<float>()[i] *= i / 9 % 16 == 0 ? 1 : 1e-5F;
  x.elements<float>()[(5 * 20) + 5] = -99999;
  Layer layer{Conv{}, {x, w, std::nullopt}};
  const Tensor whole = layer.judge(layer.output_shape());
  for (const cpu::Microkernels* simd : every_simd()) {
    const Outcome outcome = run(layer, whole, whole_box(whole.shape()), 0, machine(*simd));
    EXPECT_TRUE(outcome.kernel.starts_with("winograd"));
    EXPECT_TRUE(is_close_everywhere(outcome.got, whole)) << simd->name;
  }
}

TEST_F(ConvKernels, ComputeActivationsToFloatPrecision) {
  std::vector<double> values = {NAN, 1e-20, -1e-20, 88, -88, 200, -200, 1e9, -1e9, -3e38};
  for (int i = -1200; i <= 1200; ++i) values.push_back(i / 97.0);
  using enum UnaryKind;
  for (const UnaryKind kind : {Relu, Clip, LeakyRelu, Elu, Sigmoid, Silu, Gelu, GeluTanh, Mish,
                               Softplus, Tanh, HardSigmoid, HardSwish}) {
    const Unary activation{kind, 0.2F, 0.5F};
    Layer layer{Conv{.epilogue = {activation}},
                {floats({1, 1, std::ssize(values)}, values), filled({1, 1, 1}, 1), std::nullopt}};
    const Tensor whole = layer.judge(layer.output_shape());
    const std::vector<double> want = whole.reals();
    for (const cpu::Microkernels* simd : every_simd()) {
      const std::vector<double> got =
          run(layer, whole, whole_box(whole.shape()), 0, machine(*simd)).got.reals();
      ASSERT_EQ(got.size(), want.size());
      EXPECT_EQ(std::isnan(got[0]), std::isnan(want[0])) << activation.name();
      for (size_t i = 1; i < got.size(); ++i) {
        ASSERT_NEAR(got[i], want[i], 4e-7 * std::max(std::abs(want[i]), 1.0))
            << activation.name() << " of " << values[i] << " on " << simd->name;
      }
    }
  }
}

}  // namespace
}  // namespace convserve::test
