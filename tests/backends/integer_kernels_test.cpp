#include <map>

#include "backends/cpu/cpu_device.h"
#include "backends/cpu/integer/kernels.h"
#include "backends/cpu/integer/winograd.h"
#include "backends/reference/reference.h"
#include "base/text.h"
#include "graph/copy.h"
#include "tests/support/instruction_sets.h"
#include "tests/support/quantized_models.h"

namespace convserve::test {
namespace {

std::vector<const cpu::IntegerMicrokernels*> every_integer_simd() {
  std::vector<const cpu::IntegerMicrokernels*> all;
  for (const auto* tables : for_every_instruction_set(cpu::integer_microkernels)) {
    for (const cpu::IntegerMicrokernels& table : *tables) {
      all.push_back(&table);
      if (table.multiply_neighbours == nullptr) continue;
      // As the other maker's processors have it.
      static cpu::IntegerMicrokernels other;
      other = table;
      other.adds_beside_products = !table.adds_beside_products;
      all.push_back(&other);
    }
  }
  return all;
}

// A region of a tensor with its channels together, and `gap` unused elements after each pixel.
struct GappedRegion {
  GappedRegion(const TensorType& type, const Box& region, size_t channel_axis, int64_t gap) {
    AxisOrder order = row_major_order(region.size());
    std::erase(order, channel_axis);
    order.push_back(channel_axis);
    Shape padded = extents(region);
    padded[channel_axis] += gap;
    view = {type.dtype, type.shape, region, dense_strides(padded, order)};
    bytes.assign(view.span() * size_of(type.dtype), std::byte{0x5b});
  }

  GappedRegion& fill_from(const Tensor& whole) {
    View part = View::row_major(whole.type());
    const int64_t offset = part.offset_of(origin(view.region));
    part.region = view.region;
    copy_elements(part, whole.data() + (offset * size_of(view.dtype)), view, bytes.data());
    return *this;
  }

  View view;
  std::vector<std::byte> bytes;
};

// With VNNI it would be chosen only for layers that are too large for the reference.
std::unique_ptr<Kernel> winograd_for(const KernelRequest& request, const cpu::Machine& machine) {
  const std::optional<cpu::ConvGeometry> geometry = cpu::ConvGeometry::of(request);
  if (!geometry) return nullptr;
  const cpu::IntegerLayer layer(*geometry, request.op.encodings, machine.integers);
  if (!cpu::IntegerWinograd::can_run(layer)) return nullptr;
  auto kernel =
      std::make_unique<cpu::IntegerWinograd>(layer, cpu::IntegerEpilogue(request, layer), machine);
  kernel->pack();
  return kernel;
}

class IntegerKernels : public testing::Test {
 protected:
  int64_t pick(const Shape& choices) { return choices[engine() % choices.size()]; }

  // Plans the model, and has the reference compute each of its nodes.
  void load(const ModelText& model) {
    graph = resolve_for(*device, model.optimized(), model.bound_inputs());
    values.clear();
    for (const Node& node : graph.nodes) {
      std::vector<const Tensor*> operands;
      operands.reserve(node.inputs.size());
      for (const ValueId id : node.inputs)
        operands.push_back(id == kAbsent ? nullptr : &values[id]);
      const auto* constant = std::get_if<Constant>(&node.op);
      values.push_back(is_any_of<Input>(node.op) ? model.inputs[0].second
                       : constant != nullptr ? constant->value
                                             : reference::evaluate(node.op, operands, node.type));
    }
  }

  ValueId find_layer() const {
    const auto is_layer = [](const Op& op) { return epilogue_of(op) != nullptr; };
    return std::ranges::find_if(graph.nodes, is_layer, &Node::op) - graph.nodes.begin();
  }

  // Returns the kernel's name, which is empty if there is none for the region.
  std::string expect_region(ValueId id, const Box& region, const cpu::IntegerMicrokernels& simd) {
    const Node& node = graph.nodes[id];
    const size_t channel_axis = is_any_of<MatMul>(node.op) ? region.size() - 1 : 1;
    const int64_t gap = pick({0, 0, 5});
    GappedRegion output(node.type, region, channel_axis, gap);
    KernelRequest request{.op = node.op, .inputs = {}, .output = output.view};
    std::vector<GappedRegion> regions;
    regions.reserve(node.inputs.size());
    std::vector<const std::byte*> addresses(node.inputs.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Operand& operand =
          request.inputs.emplace_back(Operand{.is_present = node.inputs[i] != kAbsent});
      if (!operand.is_present) continue;
      const Tensor& value = values[node.inputs[i]];
      const Box read = footprint(node.op, {i, value.shape(), node.type.shape, region});
      if (is_empty(read)) return "";
      if (read == whole_box(value.shape())) operand.constant = graph.constant(node.inputs[i]);
      operand.view = View::row_major(value.type());
      addresses[i] = value.data() + (operand.view.offset_of(origin(read)) * size_of(value.dtype()));
      operand.view.region = read;
      if (i == 0 || (i >= kFirstEpilogueInput && value.shape() == node.type.shape)) {
        operand.view =
            regions.emplace_back(value.type(), read, channel_axis, gap).fill_from(value).view;
        addresses[i] = regions.back().bytes.data();
      }
    }
    const int threads = static_cast<int>(pick({1, 2, 3}));
    const cpu::Machine machine{cpu::best_microkernels(), threads, 1 << 20, INT64_MAX,
                               device->weights(),        1,       simd};
    std::unique_ptr<Kernel> kernel = cpu::choose_integer_layer(request, machine);
    EXPECT_EQ(kernel != nullptr, cpu::has_integer_layer(request, machine));
    if (!kernel) return "";
    if (auto tiled =
            wants_winograd || pick({0, 1}) == 1 ? winograd_for(request, machine) : nullptr) {
      kernel = std::move(tiled);
    }
    std::vector<std::byte> scratch(kernel->scratch_bytes(), std::byte{0x7e});
    GappedRegion wanted = output;
    kernel->run({addresses, output.bytes.data(), scratch.data(), Team(threads)});
    const auto numbers = [&](const GappedRegion& held) {
      return Tensor({node.type.dtype, {held.view.span()}}, nullptr, held.bytes.data()).reals();
    };
    EXPECT_EQ(numbers(output), numbers(wanted.fill_from(values[id]))) << "on " << kernel->name();
    return kernel->name();
  }

  Box random_region(ValueId id) {
    const Shape& shape = graph.nodes[id].type.shape;
    Box box = whole_box(shape);
    if (graph.op<MatMul>(id) != nullptr) return box;
    for (size_t axis = 2; axis < box.size(); ++axis) {
      box[axis] = {pick({0, shape[axis] / 3}), shape[axis] - pick({0, shape[axis] / 3})};
    }
    if (graph.op<Conv>(id) != nullptr && shape[1] > 64) box[1].begin = pick({0, 64});
    return box;
  }

  std::mt19937 engine{1};  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  std::unique_ptr<Device> device = make_device("cpu");
  bool wants_winograd = false;
  Graph graph;
  std::vector<Tensor> values;
};

TEST_F(IntegerKernels, GiveTheReferencesVeryNumbersOnEveryInstructionSet) {
  const std::vector<const cpu::IntegerMicrokernels*> simds = every_integer_simd();
  std::map<std::string, int> uses;
  for (unsigned seed = 0; seed < 400; ++seed) {
    const ModelText model = random_quantized_layer(seed);
    SCOPED_TRACE(
        text("seed {}: {} on {}", seed, model.nodes, format_shape(model.inputs[0].second.shape())));
    load(model);
    const ValueId layer = find_layer();
    ASSERT_TRUE(graph.nodes[layer].op.encodings);
    if (seed % 5 == 0) {
      ASSERT_TRUE(is_close(values[graph.outputs[0].value], model.judge()[0], 0));
    }
    for (const cpu::IntegerMicrokernels* simd : simds) {
      ++uses[expect_region(layer, whole_box(graph.nodes[layer].type.shape), *simd)];
      ++uses[expect_region(layer, random_region(layer), *simd)];
    }
    ASSERT_FALSE(HasFailure());
  }
  for (const cpu::IntegerMicrokernels* simd : simds) {
    for (const std::string kernel :
         {"int16-winograd", "int16-direct", "int16-depthwise", "int8-direct", "int8-depthwise",
          "int16-grouped", "int8-grouped"}) {
      if (kernel.starts_with("int8") && simd->bytes.largest_weight < 0) continue;
      const std::string name = text("{}:{}{}", kernel, simd->name, simd->has_vnni ? "_VNNI" : "");
      EXPECT_GE(uses[name], 4) << name;
    }
  }
}

// Two products of 255 and 65 pass 16 bits, a short sum holds eight weights of 31 and not of 33, and
// Winograd's sums pass 26 bits from 230 channels on.
TEST_F(IntegerKernels, SumTheLargestProductsExactly) {
  for (const int64_t weight : {31, -31, 32, -32, 33, -33, 64, -64, 65, -65, 127, -128}) {
    for (const Shape& filters : {Shape{16, 1, 3, 3}, Shape{8, 16, 1, 1}, Shape{16, 472, 3, 3}}) {
      const int64_t groups = filters[1] == 1 ? 16 : 1;
      const double pixel = weight % 2 == 0 && filters[1] > 100 ? 0 : 255;
      load({text("q = QuantizeLinear(x, one, z) d = DequantizeLinear(q, one, z) f = "
                 "DequantizeLinear(w, one) "
                 "y = Conv<group={}>(d, f)",
                 groups),
            {{"x", filled({1, groups * filters[1], 6, 6}, pixel)}},
            {{"one", filled({}, 1)},
             {"z", typed(DType::UInt8, {}, {pixel > 0 ? 127 : 128})},
             {"w", typed(DType::Int8, filters, std::vector(element_count(filters), weight))}}});
      const ValueId layer = find_layer();
      for (const cpu::IntegerMicrokernels* simd : every_integer_simd()) {
        EXPECT_NE(expect_region(layer, whole_box(graph.nodes[layer].type.shape), *simd), "");
      }
    }
  }
}

// The crosswise product adds a transformed input to a transformed filter in 16 bits. Only the
// largest bytes are used, and in every other model their signs follow those of the transforms.
TEST_F(IntegerKernels, KeepWinogradExactWithWideLayersAndExtremeValues) {
  wants_winograd = true;
  bool is_worst = false;
  for (const auto [inputs, outputs] : std::vector<std::pair<int64_t, int64_t>>{
           {32, 64}, {64, 32}, {64, 70}, {96, 112}, {96, 144}, {256, 40}, {288, 64}}) {
    is_worst = !is_worst;
    const Shape image = {1, inputs, 10, inputs > 100 ? 6 : 15};
    const Shape filters = {outputs, inputs, 3, 3};
    std::vector<int64_t> pixels;
    for_each_index(whole_box(image), [&](const Index& i) {
      const bool is_high =
          is_worst ? (i[2] % 4 == 3 || i[2] % 4 == 0) == (i[3] % 4 == 3 || i[3] % 4 == 0)
                   : pick({0, 1}) == 1;
      pixels.push_back(is_high ? 255 : 0);
    });
    std::vector<int64_t> weights;
    for_each_index(whole_box(filters), [&](const Index& i) {
      weights.push_back((is_worst ? i[0] % 2 : pick({0, 1})) == 1 ? 127 : -128);
    });
    load({"d = DequantizeLinear(x, one, z) f = DequantizeLinear(w, one) y = Conv(d, f)",
          {{"x", typed(DType::UInt8, image, pixels)}},
          {{"one", filled({}, 1)},
           {"z", typed(DType::UInt8, {}, {128})},
           {"w", typed(DType::Int8, filters, weights)}}});
    const ValueId layer = find_layer();
    for (const cpu::IntegerMicrokernels* simd : every_integer_simd()) {
      EXPECT_TRUE(expect_region(layer, whole_box(graph.nodes[layer].type.shape), *simd)
                      .starts_with("int16-winograd"));
    }
  }
}

// A step of the output is so small that the scaled sums pass 16 bits, and then 32.
TEST_F(IntegerKernels, SaturateSumsOfAnySize) {
  for (const double scale : {0x1p-4, 0x1p-13, 0x1p-20, 0x1p-40}) {
    for (const Shape& filters : {Shape{70, 1, 3, 3}, Shape{24, 70, 1, 1}}) {
      std::vector<int64_t> weights(element_count(filters), 100);
      std::fill_n(weights.begin(), weights.size() / 2, -100);
      load({text("d = DequantizeLinear(x, one, z) f = DequantizeLinear(w, one) "
                 "c = Conv<group={}>(d, f) q = QuantizeLinear(c, step, z) "
                 "y = DequantizeLinear(q, step, z)",
                 70 / filters[1]),
            {{"x",
              typed(DType::UInt8, {1, 70, 4, 7}, std::vector<int64_t>(size_t{70} * 4 * 7, 255))}},
            {{"one", filled({}, 1)},
             {"step", filled({}, scale)},
             {"z", typed(DType::UInt8, {}, {9})},
             {"w", typed(DType::Int8, filters, weights)}}});
      const ValueId layer = find_layer();
      EXPECT_EQ(std::ranges::max(values[layer].integers()), 255);
      for (const cpu::IntegerMicrokernels* simd : every_integer_simd()) {
        EXPECT_NE(expect_region(layer, whole_box(graph.nodes[layer].type.shape), *simd), "");
      }
    }
  }
}

TEST_F(IntegerKernels, LeaveOutTheTapsOfADilatedLayerThatLieInThePadding) {
  const auto numbers = [&](const Shape& shape, int least, int most) {
    std::vector<int64_t> all(element_count(shape));
    for (int64_t& number : all) number = std::uniform_int_distribution(least, most)(engine);
    return all;
  };
  const Shape image = {2, 20, 9, 14};
  const Shape filters = {24, 20, 3, 3};
  for (const int dilation : {2, 5, 12, 20}) {
    for (const int stride : {1, 3}) {
      // The extra padding gives some outputs no tap at all.
      load({text("d = DequantizeLinear(x, one, z) f = DequantizeLinear(w, one) "
                 "y = Conv<dilations=[{0},{0}], strides=[1,{1}], pads=[{0},{0},{2},{0}]>(d, f)",
                 dilation, stride, (2 * dilation) + 2),
            {{"x", typed(DType::UInt8, image, numbers(image, 0, 255))}},
            {{"one", filled({}, 1)},
             {"z", typed(DType::UInt8, {}, {77})},
             {"w", typed(DType::Int8, filters, numbers(filters, -30, 30))}}});
      const ValueId layer = find_layer();
      for (const cpu::IntegerMicrokernels* simd : every_integer_simd()) {
        EXPECT_NE(expect_region(layer, whole_box(graph.nodes[layer].type.shape), *simd), "");
        expect_region(layer, random_region(layer), *simd);
      }
    }
  }
}

TEST_F(IntegerKernels, LookUpEveryByte) {
  ByteTable table;
  for (uint8_t& entry : table) entry = static_cast<uint8_t>(engine());
  std::vector<uint8_t> from(256 + 48 + 5);
  std::ranges::iota(from, uint8_t{0});
  std::vector<uint8_t> want(from.size());
  std::ranges::transform(from, want.begin(), [&](uint8_t byte) { return table[byte]; });
  for (const cpu::IntegerMicrokernels* simd : every_integer_simd()) {
    std::vector<uint8_t> got = from;
    const int64_t pixel = 0;
    simd->look_up(table.data(), {got.data(), 0}, {got.data(), 0}, {&pixel, 1, 0, 256 + 48});
    simd->look_up(table.data(), {got.data(), 0}, {got.data(), 0}, {&pixel, 1, 256 + 48, 5});
    EXPECT_EQ(got, want) << simd->name;
  }
}

TEST_F(IntegerKernels, SaturateWhatIsOutOfRangeAndGiveANanTheLowestByte) {
  const Tensor x = floats({1, 1, 1, 8}, {NAN, HUGE_VAL, -HUGE_VAL, 3e9, -3e9, 70000, 2.5, 3.5});
  const ModelText model{"y = QuantizeLinear(x, one, z)",
                        {{"x", x}},
                        {{"one", filled({}, 1)}, {"z", typed(DType::Int8, {}, {3})}},
                        17,
                        {{"y", DType::Int8}}};
  EXPECT_EQ(model.run(*device)[0].integers(), (Index{-128, 127, -128, 127, -128, 127, 5, 7}));
}

TEST(QuantizedPlans, KeepBytesAsBytes) {
  const std::map<std::string, std::vector<std::string>> wanted = {
      {"rounded_residual", {"Conv", "Conv+FakeQuantize+Add"}},
      {"plain_residual", {"Conv+Add"}},
      {"clip", {"Conv"}},
      {"batch_norm", {"Conv"}},
      {"table", {"Conv+Lookup"}},
      {"pooling", {"MaxPool", "AveragePool"}},
      {"resizing", {"Resize", "Resize"}}};
  const std::unique_ptr<Device> device = make_device("cpu");
  size_t checked = 0;
  for (const OperatorCase& test_case : quantized_cases()) {
    const Plan plan = test_case.model.plan(*device);
    for (const StepSummary& step : plan.steps)
      EXPECT_NE(step.kernel, "ref:double") << test_case.name;
    const auto found = wanted.find(test_case.name.substr(test_case.name.find('_') + 1));
    if (found == wanted.end()) continue;
    std::vector<std::string> steps = {"QuantizeLinear"};
    steps.append_range(found->second);
    steps.emplace_back("DequantizeLinear");
    EXPECT_EQ(computed_steps(plan), steps) << test_case.name;
    const auto gives_floats = [](const StepSummary& step) {
      return step.op != "Copy" && step.dtype != DType::UInt8;
    };
    EXPECT_EQ(std::ranges::count_if(plan.steps, gives_floats), 1) << test_case.name;
    ++checked;
  }
  EXPECT_EQ(checked, 2 * wanted.size());
}

// oneDNN emulates it wherever there is AVX-512.
TEST(BFloat16Layers, RoundTheirInputsAndWeightsAndSumInFloat32) {
  if (cpu::best_microkernels().lanes < 16) GTEST_SKIP() << "oneDNN has no bf16 without AVX-512";
  const std::unique_ptr<Device> device =
      cpu::make_device("cpu", {.count = 2}, INT32_MAX, cpu::Layers::BFloat16);
  const auto rounded = [](const Tensor& x) {
    return x.converted(DType::BFloat16).converted(DType::Float32);
  };
  for (const auto& [nodes, weights] :
       std::map<std::string, Shape>{{"c = Conv<pads=[1,1,1,1]>(x, w) y = Relu(c)", {32, 16, 3, 3}},
                                    {"y = ConvTranspose<strides=[2,2]>(x, w)", {16, 16, 2, 2}},
                                    {"y = MatMul(x, w)", {8, 32}}}) {
    const ModelText model{nodes, {{"x", noise({2, 16, 7, 8})}}, {{"w", noise(weights)}}};
    ModelText coarse = model;
    coarse.inputs[0].second = rounded(model.inputs[0].second);
    coarse.weights[0].second = rounded(model.weights[0].second);
    const auto is_rounded = [](const StepSummary& step) {
      return step.kernel.starts_with("bf16-");
    };
    const bool rounds = std::ranges::any_of(model.plan(*device).steps, is_rounded);
    EXPECT_TRUE(rounds || !nodes.starts_with("c = Conv"));
    EXPECT_TRUE(is_close(model.run(*device)[0], (rounds ? coarse : model).judge()[0])) << nodes;
  }
}

}  // namespace
}  // namespace convserve::test
