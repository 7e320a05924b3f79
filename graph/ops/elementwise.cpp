#include "graph/ops/elementwise.h"

#include <array>

#include "base/error.h"

namespace convserve {

std::string_view Unary::name() const {
  constexpr std::array kNames = {
      "Relu",         "LeakyRelu", "Clip", "Sigmoid",  "HardSigmoid", "HardSwish", "Tanh",
      "Elu",          "Selu",      "Gelu", "GeluTanh", "Silu",        "Mish",      "Softplus",
      "FakeQuantize", "Erf",       "Sqrt", "Exp",      "Log",         "Neg",       "Abs",
      "Reciprocal",   "Floor",     "Ceil", "Round",    "Sign",        "Sin",       "Cos",
      "Tan",          "Asin",      "Acos", "Atan",     "Sinh",        "Cosh",      "Asinh",
      "Acosh",        "Atanh",     "Not"};
  static_assert(kNames.size() == std::to_underlying(Kind::Not) + 1);
  return kNames[std::to_underlying(kind)];
}

TensorType Unary::resolve(const Arguments& inputs) const {
  if (kind == Kind::Not) {
    if (inputs.dtype(0) != DType::Bool) reject("needs bool, but got {}", name_of(inputs.dtype(0)));
  } else if (kind != Kind::Relu && kind != Kind::Neg && kind != Kind::Abs && kind != Kind::Sign) {
    inputs.require_floating(0);
  }
  return inputs.type(0);
}

std::string_view Binary::name() const {
  constexpr std::array kNames = {
      "Add",        "Sub",   "Mul",  "Div",     "Pow",         "Min",
      "Max",        "Mod",   "FMod", "PRelu",   "BitwiseAnd",  "BitwiseOr",
      "BitwiseXor", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual",
      "And",        "Or",    "Xor"};
  static_assert(kNames.size() == std::to_underlying(Kind::Xor) + 1);
  return kNames[std::to_underlying(kind)];
}

TensorType Binary::resolve(const Arguments& inputs) const {
  if (kind != Kind::Pow) inputs.require_same_dtype(0, 1);
  if (kind >= Kind::BitwiseAnd && kind <= Kind::BitwiseXor && is_floating(inputs.dtype(0))) {
    reject("needs integers, but got {}", name_of(inputs.dtype(0)));
  }
  return {kind >= Kind::Equal ? DType::Bool : inputs.dtype(0),
          broadcast_shapes(inputs.shape(0), inputs.shape(1))};
}

TensorType Where::resolve(const Arguments& inputs) {
  inputs.require_same_dtype(1, 2);
  return {inputs.dtype(1),
          broadcast_shapes(inputs.shape(0), broadcast_shapes(inputs.shape(1), inputs.shape(2)))};
}

TensorType ScaleShift::resolve(const Arguments& inputs) {
  inputs.require_floating(0);
  inputs.require_rank_at_least(0, 2);
  inputs.require_shape(1, {inputs.shape(0)[1]}, "scale");
  inputs.require_shape(2, {inputs.shape(0)[1]}, "bias");
  return inputs.type(0);
}

Box ScaleShift::footprint(const FootprintQuery& query) {
  return query.input == 0 ? query.output : Box{query.output[1]};
}

}  // namespace convserve
