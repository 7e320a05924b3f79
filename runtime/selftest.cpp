#include "runtime/selftest.h"

#include <cmath>
#include <functional>
#include <limits>
#include <random>

#include "backends/reference/reference.h"
#include "base/error.h"
#include "runtime/run.h"

namespace convserve {
namespace {

// Builds a graph from one input; each call reads the value of the one before.
class Chain {
 public:
  explicit Chain(const Shape& shape) : input_(random_tensor({DType::Float32, shape}, 0)) {
    last_ = graph_.add_input({.name = "x", .shape = shape});
  }

  Chain& then(Op op, const std::vector<Tensor>& operands = {}) {
    std::vector<ValueId> inputs = {last_};
    for (const Tensor& operand : operands) inputs.push_back(graph_.add_constant(operand));
    last_ = graph_.add(std::move(op), inputs);
    return *this;
  }

  Chain& keep() {
    kept_ = last_;
    return *this;
  }

  // Also reads the value that was kept, or else the input.
  Chain& with_kept(Op op) {
    last_ = graph_.add(std::move(op), {last_, kept_});
    return *this;
  }

  double error_on(Device& device) const {
    Graph graph = graph_;
    graph.outputs = {{.name = "y", .value = last_}};
    graph.tidy();
    auto plan =
        std::make_shared<const Plan>(make_plan(graph, {{.type = input_.type()}}, {&device}));
    // Twice, since a GPU runs a plan in another way from its second time on.
    run_to_end(plan, {random_tensor(input_.type(), 1)});
    return relative_error(run_to_end(plan, {input_})[0], reference::interpret(graph, {input_})[0]);
  }

 private:
  Tensor input_;
  Graph graph_;
  ValueId last_ = 0;
  ValueId kept_ = 0;
};

std::vector<std::pair<std::string, Chain>> cases() {
  unsigned seed = 0;
  const auto weights = [&](const Shape& shape) {
    return random_tensor({DType::Float32, shape}, ++seed);
  };
  const Chain image({2, 16, 13, 18});
  const Window same{.auto_pad = AutoPad::SameUpper};
  const Window uneven{
      .strides = {2, 1}, .dilations = {2, 3}, .pads_before = {0, 3}, .pads_after = {2, 1}};
  const Window pooling{
      .kernel = {3, 3}, .strides = {2, 2}, .pads_before = {1, 1}, .pads_after = {1, 1}};
  const Tensor scales = Tensor::from_reals({DType::Float32, {4}}, {1, 1, 2, 1.5});
  const Tensor pads = Tensor::from_integers({DType::Int64, {8}}, {0, 0, 2, 1, 0, 0, 1, 3});
  const auto mixed = [&](Chain chain) {
    return chain.then(Conv{}, {weights({16, 16, 1, 1}), weights({16})});
  };
  using enum Unary::Kind;
  std::vector<std::pair<std::string, Chain>> all = {
      {"dense Conv, residual, Relu", Chain(image)
                                         .then(Conv{same}, {weights({16, 16, 3, 3}), weights({16})})
                                         .with_kept(Binary{Binary::Kind::Add})
                                         .then(Unary{Relu})},
      {"residual between Convs",
       mixed(mixed(mixed(image).keep()).with_kept(Binary{Binary::Kind::Add}).then(Unary{Relu}))},
      {"grouped, dilated Conv", Chain(image).then(Conv{uneven, 4}, {weights({8, 4, 3, 3})})},
      {"depthwise Conv, PRelu", Chain(image)
                                    .then(Conv{same, 16}, {weights({32, 1, 5, 5})})
                                    .then(Binary{Binary::Kind::PRelu}, {weights({32, 1, 1})})},
      {"1-D Conv", Chain({1, 6, 40}).then(Conv{same, 2}, {weights({4, 3, 5})})},
      {"3-D Conv", Chain({1, 4, 5, 6, 7}).then(Conv{same}, {weights({8, 4, 3, 3, 3})})},
      {"ConvTranspose", Chain(image).then(ConvTranspose{pooling, 2}, {weights({16, 4, 3, 3})})},
      {"MaxPool", Chain(image).then(Pool{Pool::Kind::Max, pooling})},
      {"AveragePool", Chain(image).then(Pool{Pool::Kind::Average, pooling, true, true})},
      {"GlobalAveragePool",
       Chain(image).then(Reduce{Reduce::Kind::Mean, true, Reduce::DefaultAxes::Spatial})},
      {"nearest Resize", Chain(image).then(Resize{}, {scales})},
      {"linear Resize", Chain(image).then(Resize{{Resize::Filter::Linear}}, {scales})},
      {"reflect Pad", Chain(image).then(Pad{Pad::Mode::Reflect}, {pads})},
      {"Concat, DepthToSpace",
       Chain(image).then(Unary{Tanh}).with_kept(Concat{1}).then(DepthToSpace{2})},
      {"InstanceNorm", Chain(image).then(InstanceNorm{}, {weights({16}), weights({16})})},
      {"LayerNorm, MatMul, GELU", Chain(image)
                                      .then(LayerNorm{}, {weights({18}), weights({18})})
                                      .then(MatMul{}, {weights({18, 7})})
                                      .then(Unary{Gelu})},
      {"Softmax", Chain(image).then(Softmax{1})},
  };
  // Each of these may be fused, but at 16 bits only if another convolution follows.
  for (const Unary& activation : {Unary{LeakyRelu, 0.25F},
                                  {Clip, 0, 1},
                                  {Sigmoid},
                                  {Tanh},
                                  {Elu, 0.5F},
                                  {Gelu},
                                  {GeluTanh},
                                  {Silu},
                                  {Softplus}}) {
    all.emplace_back(text("{} between Convs", activation.name()),
                     mixed(mixed(image).then(activation)));
  }
  return all;
}

}  // namespace

Tensor random_tensor(const TensorType& type, unsigned seed) {
  std::mt19937 engine(seed);
  std::uniform_real_distribution<double> distribution(-1, 1);
  Tensor tensor(type);
  const int64_t width = size_of(type.dtype);
  for (int64_t offset = 0, end = type.bytes(); offset < end; offset += width) {
    store_real(type.dtype, tensor.data() + offset,
               is_floating(type.dtype) ? distribution(engine) : 0);
  }
  return tensor;
}

double relative_error(const Tensor& got, const Tensor& want) {
  if (got.type() != want.type()) return std::numeric_limits<double>::infinity();
  const std::vector<double> actual = got.reals();
  const std::vector<double> expected = want.reals();
  double difference = 0;
  double norm = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] != expected[i]) difference += std::pow(actual[i] - expected[i], 2);
    if (std::isfinite(expected[i])) norm += std::pow(expected[i], 2);
  }
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

std::vector<SelftestResult> selftest(Device& device,
                                     const std::function<void(const SelftestResult&)>& report) {
  std::vector<SelftestResult> results;
  for (const auto& [name, chain] : cases()) {
    SelftestResult result{.name = name};
    try {
      result.error = chain.error_on(device);
      const double tolerance = device.traits().tolerance;
      if (!(result.error <= tolerance)) result.failure = text("the error exceeds {}", tolerance);
    } catch (const std::exception& exception) {
      result.failure = exception.what();
    }
    if (report) report(result);
    results.push_back(result);
  }
  return results;
}

}  // namespace convserve
