#include <limits>

#include "base/error.h"
#include "base/text.h"
#include "model_loader/expression.h"
#include "model_loader/lowerings.h"

// The operators that ONNX Runtime puts in a model that it has optimised and saved.
namespace convserve {
namespace {

ValueId lower_as_standard(NodeReader& node, const std::string& op, std::vector<ValueId> inputs) {
  constexpr int kOpset = 17;
  return node.stand_in(Lowerings::all().at(op).lower, std::move(inputs), kOpset);
}

Expression plus_optional(NodeReader& node, const Expression& x, size_t input) {
  return node.optional_input(input) == kAbsent ? x : x + Expression::input(node, input);
}

ValueId activated(NodeReader& node, const Expression& x, ActivationParameters parameters) {
  const std::string name = node.string("activation", "");
  return (name.empty() ? x : x.apply(activation_named(name, parameters))).id();
}

ValueId lower_fused_conv(NodeReader& node) {
  const Expression sums(
      node,
      lower_as_standard(node, "Conv", {node.input(0), node.input(1), node.optional_input(2)}));
  const std::vector<double> given = node.reals("activation_params");
  return activated(node, plus_optional(node, sums, 3),
                   {given, {given.begin() + (given.empty() ? 0 : 1), given.end()}});
}

ValueId lower_fused_gemm(NodeReader& node) {
  const auto given = [&](std::string_view attribute) {
    return node.has(attribute) ? std::vector<double>{node.real(attribute, 0)}
                               : std::vector<double>{};
  };
  return activated(node, {node, lower_as_standard(node, "Gemm", node.inputs())},
                   {given("activation_alpha"), given("activation_beta")});
}

ValueId lower_fused_matmul(NodeReader& node) {
  if (node.flag("transBatchA") || node.flag("transBatchB")) {
    fail(Code::Unimplemented, "transposed batches are not supported");
  }
  Expression a = Expression::input(node, 0);
  if (node.flag("transA")) {
    a = a.reshaped({a.shape(0, -2).product(), a.shape(-2)})
            .transposed({0, 2, 1})
            .reshaped({a.shape(0, -2), a.size(-1), a.size(-2)});
  }
  const Expression product =
      a.apply(MatMul{.transpose_b = node.flag("transB")}, {Expression::input(node, 1)});
  const double alpha = node.real("alpha", 1);
  return (alpha == 1 ? product : product * alpha).id();
}

ValueId lower_skip_layer_norm(NodeReader& node) {
  const Expression sum =
      plus_optional(node, Expression::input(node, 0) + Expression::input(node, 1), 4);
  for (const ValueId output : {kAbsent, kAbsent, sum.id()}) node.add_extra_output(output);
  return node.add(LayerNorm{-1, node.real("epsilon", 1e-12F)},
                  {sum.id(), node.input(2), node.optional_input(3)});
}

ValueId lower_swish(NodeReader& node, float default_alpha) {
  const Expression x = Expression::input(node, 0);
  const double alpha = node.real("alpha", default_alpha);
  return (alpha == 1 ? x.apply(Unary::Kind::Silu) : x * (x * alpha).apply(Unary::Kind::Sigmoid))
      .id();
}

ValueId lower_biased(NodeReader& node, Unary::Kind kind) {
  return plus_optional(node, Expression::input(node, 0), 1).apply(kind).id();
}

}  // namespace

Unary activation_named(const std::string& name, ActivationParameters& parameters) {
  const auto take = [](std::vector<double>& values, float fallback) {
    if (values.empty()) return fallback;
    const double first = values.front();
    values.erase(values.begin());
    return static_cast<float>(first);
  };
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  using enum Unary::Kind;
  for (const Unary::Kind kind : {Relu, Sigmoid, Tanh, Softplus, HardSwish}) {
    if (name == Unary{kind}.name()) return {kind};
  }
  if (name == "LeakyRelu") return {LeakyRelu, take(parameters.alphas, 0.01F)};
  if (name == "Elu") return {Elu, take(parameters.alphas, 1)};
  if (name == "HardSigmoid")
    return {HardSigmoid, take(parameters.alphas, 0.2F), take(parameters.betas, 0.5F)};
  if (name != "Clip")
    fail(Code::Unimplemented, "the activation {} is not supported", in_quotes(name));
  const float most = take(parameters.betas, kInfinity);
  return {Clip, std::min(take(parameters.alphas, -kInfinity), most), most};
}

void add_fused_lowerings(Lowerings& table) {
  const auto microsoft = [&](std::string_view name) -> Lowering& {
    return table[text("{}.{}", kMicrosoftDomain, name)];
  };
  microsoft("FusedConv") = lower_fused_conv;
  microsoft("FusedGemm") = lower_fused_gemm;
  microsoft("FusedMatMul") = lower_fused_matmul;
  microsoft("SkipLayerNormalization") = lower_skip_layer_norm;
  microsoft("Gelu") = microsoft("BiasGelu") = std::bind_back(lower_biased, Unary::Kind::Gelu);
  microsoft("FastGelu") = std::bind_back(lower_biased, Unary::Kind::GeluTanh);
  microsoft("QuickGelu") = std::bind_back(lower_swish, 1.702F);
  table["Swish"] = std::bind_back(lower_swish, 1.0F);
  table.limit({"com.microsoft.FusedMatMul"}, "No `transBatchA` or `transBatchB`");
}

}  // namespace convserve
