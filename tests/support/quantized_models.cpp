#include "tests/support/quantized_models.h"

#include <cmath>

#include "backends/reference/reference.h"
#include "base/text.h"

namespace convserve::test {

QuantizedModel::QuantizedModel(const Shape& input, unsigned seed) : engine_(seed) {
  std::vector<double> values(element_count(input));
  for (double& value : values) value = static_cast<double>(engine_() % 1024) / 64 - 8;
  model_.inputs = {{"x", floats(input, values)}};
  model_.opset = 19;
}

std::string QuantizedModel::node(const std::string& op, const std::vector<std::string>& inputs) {
  std::string name = text("v{}", ++nodes_);
  model_.nodes += text(" {} = {}({})", name, op, join(inputs));
  return name;
}

std::string QuantizedModel::constant(const Tensor& value) {
  return model_.weights.emplace_back(text("k{}", model_.weights.size()), value).first;
}

std::string QuantizedModel::reals(const Shape& shape) {
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = static_cast<double>(pick({-3, -2, -1, 1, 2, 3, 4})) / 4;
  return constant(floats(shape, values));
}

std::string QuantizedModel::rounded(const std::string& x, DType dtype, int64_t channels) {
  const Shape shape = channels > 0 ? Shape{channels} : Shape{};
  std::vector<double> scales(element_count(shape));
  for (double& scale : scales) scale = 1.0 / static_cast<double>(pick({8, 16, 32}));
  std::vector<int64_t> zeros(scales.size());
  for (int64_t& zero : zeros) zero = pick({0, 77, 128, 201}) - (dtype == DType::Int8 ? 128 : 0);
  const std::string scale = constant(floats(shape, scales));
  const std::string zero = constant(typed(dtype, shape, zeros));
  return node("DequantizeLinear", {node("QuantizeLinear", {x, scale, zero}), scale, zero});
}

std::string QuantizedModel::weights(const Shape& shape, int64_t products, const Weights& form) {
  const int64_t middle = form.dtype == DType::Int8 ? 0 : 128;
  std::vector<int64_t> numbers(element_count(shape));
  for (int64_t& number : numbers) {
    number = middle - form.largest + static_cast<int64_t>(engine_() % ((2 * form.largest) + 1));
  }
  const Shape each = form.axis ? Shape{shape[*form.axis]} : Shape{};
  const double size = std::sqrt(static_cast<double>(products)) * static_cast<double>(form.largest);
  std::vector<double> scales(element_count(each));
  for (double& scale : scales) scale = std::ldexp(pick({1, 2}), -std::ilogb(size) - 1);
  std::vector<int64_t> zeros(scales.size());
  for (int64_t& zero : zeros) zero = middle + (middle > 0 ? pick({0, -9, 5}) : 0);
  return node(text("DequantizeLinear<axis={}>", form.axis.value_or(0)),
              {constant(typed(form.dtype, shape, numbers)), constant(floats(each, scales)),
               constant(typed(form.dtype, each, zeros))});
}

std::string QuantizedModel::conv(const std::string& x, const Shape& filters,
                                 const std::string& attributes) {
  const Shape pads(2 * (filters.size() - 2), filters.back() / 2);
  return node(
      text("Conv<pads={}{}>", format_shape(pads), attributes),
      {x, weights(filters, element_count(filters) / filters[0], {.axis = 0}), reals({filters[0]})});
}

ModelText QuantizedModel::giving(const std::string& output) const {
  ModelText model = model_;
  model.outputs = {{output, DType::Float32}};
  return model;
}

namespace {

using Body = std::function<std::string(QuantizedModel&, const std::string& image)>;

// They follow an image of 8 channels that has been rounded.
std::vector<std::pair<std::string, Body>> bodies(DType dtype) {
  const auto rounded = [dtype](QuantizedModel& m, const std::string& op,
                               const std::vector<std::string>& inputs) {
    return m.rounded(m.node(op, inputs), dtype);
  };
  const auto conv = [dtype](QuantizedModel& m, const std::string& x, int64_t side = 3) {
    return m.rounded(m.conv(x, {8, 8, side, side}), dtype);
  };
  using Name = const std::string&;
  return {
      {"rounded_residual",
       [=](auto& m, Name x) { return rounded(m, "Add", {conv(m, x), conv(m, x, 1)}); }},
      {"plain_residual",
       [=](auto& m, Name x) {
         return rounded(m, "Relu", {m.node("Add", {m.conv(x, {8, 8, 1, 1}), x})});
       }},
      {"clip",
       [=](auto& m, Name x) {
         return rounded(
             m, "Clip",
             {m.conv(x, {8, 8, 1, 1}), m.constant(filled({}, -1)), m.constant(filled({}, 2))});
       }},
      {"batch_norm",
       [=](auto& m, Name x) {
         return rounded(m, "BatchNormalization<epsilon=0.0>",
                        {m.conv(x, {8, 8, 1, 1}), m.reals({8}), m.reals({8}), m.reals({8}),
                         m.constant(filled({8}, 4))});
       }},
      {"lone_batch_norm",
       [=](auto& m, Name x) {
         return rounded(m, "BatchNormalization<epsilon=0.0>",
                        {x, m.reals({8}), m.reals({8}), m.reals({8}), m.constant(filled({8}, 4))});
       }},
      {"table",
       [=](auto& m, Name x) {
         const std::string y = conv(m, x);
         return rounded(m, "Mul", {y, rounded(m, "HardSigmoid<alpha=0.25>", {y})});
       }},
      {"scale_for_each_channel",
       [=](auto& m, Name x) {
         const std::string y = m.rounded(m.node("Relu", {m.conv(x, {8, 8, 1, 1})}), dtype, 8);
         return m.rounded(m.conv(y, {8, 1, 3, 3}, ", group=8"), dtype, 8);
       }},
      {"scales_that_a_layer_cannot_take",
       [=](auto& m, Name x) { return m.conv(m.rounded(x, dtype, 8), {8, 8, 1, 1}); }},
      {"volume",
       [=](auto& m, Name x) {
         return m.rounded(
             m.conv(m.node("Unsqueeze", {x, m.constant(integers({2}))}), {4, 8, 3, 3, 3}), dtype);
       }},
      {"pooling",
       [=](auto& m, Name x) {
         const std::string y = m.node("MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>", {x});
         return rounded(m, "AveragePool<kernel_shape=[2,2], pads=[1,0,0,1], count_include_pad=1>",
                        {y});
       }},
      {"gate",
       [=](auto& m, Name x) {
         return rounded(m, "Mul", {x, conv(m, rounded(m, "GlobalAveragePool", {x}), 1)});
       }},
      {"concat",
       [=](auto& m, Name x) {
         return rounded(m, "Concat<axis=1>", {x, conv(m, x), m.conv(x, {3, 8, 1, 1})});
       }},
      {"pads",
       [=](auto& m, Name x) {
         const std::string pads = m.constant(integers({0, 0, 1, 0, 0, 0, 0, 2}));
         return m.node("Pad",
                       {conv(m, m.node("Pad", {x, pads})), pads, m.constant(filled({}, 0.3))});
       }},
      {"resizing",
       [=](auto& m, Name x) {
         const std::string twice = m.constant(floats({4}, {1, 1, 2, 2}));
         return rounded(m, R"(Resize<mode="linear">)",
                        {m.node("Resize", {x, "", twice}), "", twice});
       }},
      {"shuffle",
       [=](auto& m, Name x) {
         return m.node("Transpose<perm=[0,2,3,1]>", {rounded(m, "DepthToSpace<blocksize=2>", {x})});
       }},
      {"classifier",
       [=](auto& m, Name x) {
         const std::string features = m.node("Flatten", {rounded(m, "GlobalMaxPool", {x})});
         return rounded(m, "Gemm<transB=1>",
                        {features, m.weights({5, 8}, 8, {.axis = 0}), m.reals({5})});
       }},
  };
}

std::string random_convolution(QuantizedModel& m, unsigned family, const Shape& shape,
                               int64_t groups, DType dtype, QuantizedModel::Weights form) {
  const bool is_tiled = family < 2;
  const bool is_transposed = family == 3;
  const int64_t inputs = shape[1] / groups;
  int64_t outputs = groups > 1 ? m.pick({inputs, inputs, 3}) : m.pick({1, 3, 8, 16, 24, 40, 70});
  Shape filters = is_transposed ? Shape{shape[1], outputs} : Shape{groups * outputs, inputs};
  Shape strides;
  Shape dilations;
  Shape pads(2 * (shape.size() - 2));
  int64_t products = inputs;
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    filters.push_back(is_tiled ? 3 : m.pick({1, 2, 3, 3, inputs == 1 ? 7 : 1, inputs > 4 ? 1 : 5}));
    products *= filters.back();
    strides.push_back(is_tiled ? 1 : m.pick({1, 1, 2, 3}));
    dilations.push_back(m.pick({1, 1, 1, 1, 2, is_transposed ? 3 : 9}));
    const int64_t span = (filters.back() - 1) * dilations.back();
    pads[axis] = m.pick({0, span / 2, span / 2, is_transposed ? 0 : span + 1});
    const int64_t least = is_transposed ? 0 : std::max<int64_t>(span + 1 - shape[axis + 2], 0);
    pads[axis + (pads.size() / 2)] = std::max(least, m.pick({0, span / 2}));
  }
  if (form.axis) form.axis = is_transposed ? 1 : 0;
  const bool varies = inputs == 1 && !is_transposed && m.pick({0, 1}) == 1;
  return m.node(text("{}<group={}, strides={}, dilations={}, pads={}>",
                     is_transposed ? "ConvTranspose" : "Conv", groups, format_shape(strides),
                     format_shape(dilations), format_shape(pads)),
                {m.rounded("x", dtype, varies ? shape[1] : 0), m.weights(filters, products, form),
                 m.reals({groups * outputs})});
}

std::string random_epilogue(QuantizedModel& m, std::string y, bool is_product, DType dtype) {
  const ModelText so_far = m.giving(y);
  const Graph graph = specialize(so_far.import(), so_far.bound_inputs(), reference::evaluate);
  const Shape shape = graph.nodes[graph.outputs[0].value].type.shape;
  Shape per_channel(is_product ? 1 : shape.size() - 1, 1);
  per_channel[0] = shape[shape.size() - per_channel.size()];
  // Not a constant, since it depends on the input.
  const auto residual = [&] {
    return m.node("Mul", {m.reals(shape), m.node("ReduceMax<keepdims=0>", {"x"})});
  };
  switch (m.pick({0, 0, 1, 2, 3, 4, 5, 6, 7})) {
    case 1: y = m.node("Add", {y, m.rounded(residual(), dtype)}); break;
    case 2: y = m.node("Add", {m.rounded(y, dtype), m.rounded(residual(), dtype)}); break;
    case 3:
      y = m.node("Add", {m.rounded(m.node("Relu", {y}), dtype), m.rounded(residual(), dtype)});
      break;
    case 4: y = m.node("Mul", {m.node("PRelu", {y, m.reals(per_channel)}), m.reals({})}); break;
    case 5: y = m.node("LeakyRelu<alpha=0.25>", {m.node("Add", {y, residual()})}); break;
    case 6: y = m.node("Abs", {m.rounded(y, dtype)}); break;
    case 7: return y;
    default: break;
  }
  if (m.pick({0, 1}) == 1) y = m.node("Relu", {y});
  return m.rounded(y, dtype, !is_product && m.pick({0, 0, 1}) == 1 ? shape[1] : 0);
}

}  // namespace

std::vector<OperatorCase> quantized_cases() {
  std::vector<OperatorCase> cases;
  for (const DType dtype : {DType::UInt8, DType::Int8}) {
    for (const auto& [name, body] : bodies(dtype)) {
      QuantizedModel model({2, 8, 8, 4}, cases.size());
      const std::string output = body(model, model.rounded("x", dtype));
      cases.push_back({text("{}_{}", name_of(dtype), name), model.giving(output)});
    }
  }
  return cases;
}

ModelText random_quantized_layer(unsigned seed) {
  const unsigned family = seed % 8;
  std::mt19937 engine(seed);
  const auto pick = [&](const Shape& choices) { return choices[engine() % choices.size()]; };
  const DType dtype = pick({0, 1}) == 0 ? DType::UInt8 : DType::Int8;
  QuantizedModel::Weights form{pick({0, 0, 1}) == 0 ? DType::Int8 : DType::UInt8,
                               pick({24, 45, 64, 64, 65, 127})};
  if (pick({0, 1}) == 1) form.axis = 0;
  // Less their zero points, these weights do not fit in a byte.
  if (seed % 5 == 2) form = {DType::UInt8, 127, 0};
  if (family == 6) {
    const int64_t depth = pick({1, 7, 32, 130});
    const int64_t outputs = pick({2, 9, 32, 100});
    QuantizedModel m({pick({1, 3}), pick({1, 5, 40}), depth}, seed);
    if (form.axis) form.axis = 1;
    const std::string product =
        m.node("MatMul", {m.rounded("x", dtype), m.weights({depth, outputs}, depth, form)});
    return m.giving(random_epilogue(m, m.node("Add", {product, m.reals({outputs})}), true, dtype));
  }
  int64_t groups = family < 2 ? 1 : pick({1, 1, 2, 7});
  int64_t inputs = groups > 1 ? pick({2, 4, 9}) : pick({family < 2 ? 15 : 3, 8, 16, 19, 70});
  if (family == 2) std::tie(groups, inputs) = std::pair{pick({3, 16, 21, 48, 64, 150, 530}), 1};
  if (family == 7) std::tie(groups, inputs) = std::pair{pick({2, 5, 9}), pick({4, 8, 16})};
  const int64_t side = groups * inputs > 60 ? 4 : pick({7, 12});
  Shape shape = {pick({1, 1, 2}), groups * inputs, side + pick({0, 1, 2})};
  if (family < 2 || pick({0, 1, 1, 1}) == 1) shape.push_back(side + pick({0, 1, 2}));
  if (family == 3) shape.back() = 3;
  QuantizedModel m(shape, seed);
  return m.giving(
      random_epilogue(m, random_convolution(m, family, shape, groups, dtype, form), false, dtype));
}

}  // namespace convserve::test
