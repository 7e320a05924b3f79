#include <cmath>
#include <limits>

#include "base/error.h"
#include "model_loader/expression.h"
#include "model_loader/lowerings.h"
#include "model_loader/tensors.h"

namespace convserve {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

ValueId lower_binary(NodeReader& node, Binary::Kind kind) {
  const ValueId a = node.input(0);
  ValueId b = node.input(1);
  const bool has_axis = node.has("axis");
  const int64_t axis = node.integer("axis", 1);
  if ((node.flag("broadcast") && has_axis) || (kind == Binary::Kind::PRelu && node.opset() < 7)) {
    // Opset 6 lines `b` up with an axis of `a`, where later ones line up the last axes.
    b = Expression(node, b).aligned_to({node, a}, axis).id();
  }
  return node.add(Binary{kind}, {a, b});
}

ValueId lower_variadic(NodeReader& node, Binary::Kind kind) {
  ValueId result = node.input(0);
  for (size_t i = 1; i < node.inputs().size(); ++i) {
    result = node.add(Binary{kind}, {result, node.input(i)});
  }
  return result;
}

ValueId lower_mean(NodeReader& node) {
  const ValueId count = node.add_scalar(static_cast<double>(node.inputs().size()));
  return node.add(Binary{Binary::Kind::Div}, {lower_variadic(node, Binary::Kind::Add), count});
}

ValueId lower_clip(NodeReader& node) {
  const auto bound = [&](std::string_view attribute, size_t input,
                         float fallback) -> std::optional<float> {
    if (node.optional_input(input) == kAbsent) return node.real(attribute, fallback);
    const Tensor* value = node.constant(node.input(input));
    if (value == nullptr || value->dtype() != DType::Float32 || value->size() != 1)
      return std::nullopt;
    return value->elements<float>()[0];
  };
  const std::optional<float> least = bound("min", 1, -kInfinity);
  const std::optional<float> most = bound("max", 2, kInfinity);
  ValueId result = node.input(0);
  if (least == -kInfinity && most == kInfinity) return result;
  if (least && most)
    return node.add(Unary{Unary::Kind::Clip, std::min(*least, *most), *most}, {result});
  for (const size_t i : {1, 2}) {
    if (node.optional_input(i) == kAbsent) continue;
    result =
        node.add(Binary{i == 1 ? Binary::Kind::Max : Binary::Kind::Min}, {result, node.input(i)});
  }
  return result;
}

ValueId lower_cast(NodeReader& node) {
  node.ignore({"saturate", "round_mode"});  // These apply to 8-bit floats, which are refused.
  const DType to = import_dtype(node.integer("to", 0));
  if (to == DType::Float32) return node.as_float32(node.input(0));
  const ValueId result = node.add(Cast{to}, {node.input(0)});
  return to == DType::Float16 ? node.add(Cast{DType::Float32}, {result}) : result;
}

ValueId reduced(NodeReader& node, Reduce::Kind kind, ValueId x) {
  const Reduce op{
      kind, node.flag("keepdims", true),
      node.flag("noop_with_empty_axes") ? Reduce::DefaultAxes::None : Reduce::DefaultAxes::All};
  return node.add(op, {x, node.attribute_or_input("axes", 1)});
}

ValueId lower_reduce(NodeReader& node, Reduce::Kind kind) {
  return reduced(node, kind, node.input(0));
}

// About the largest element, so that no exponential overflows.
ValueId lower_log_sum_exp(NodeReader& node) {
  using enum Unary::Kind;
  const Expression x = Expression::input(node, 0);
  const Reduce keeping{
      Reduce::Kind::Max, true,
      node.flag("noop_with_empty_axes") ? Reduce::DefaultAxes::None : Reduce::DefaultAxes::All};
  const Expression largest(node, node.add(keeping, {x.id(), node.attribute_or_input("axes", 1)}));
  const Expression centre =
      largest.apply(Abs).apply(Binary::Kind::Less, HUGE_VAL).choose(largest, 0);
  const Expression sum(node, reduced(node, Reduce::Kind::Sum, (x - centre).apply(Exp).id()));
  return (sum.apply(Log) + centre.reshaped({sum.shape()})).id();
}

ValueId lower_is_inf(NodeReader& node) {
  const Expression x = Expression::input(node, 0);
  // Nothing is equal to NaN.
  const auto is = [&](std::string_view attribute, double value) {
    return x.apply(Binary::Kind::Equal, node.flag(attribute, true) ? value : std::nan(""));
  };
  return is("detect_positive", HUGE_VAL)
      .apply(Binary::Kind::Or, is("detect_negative", -HUGE_VAL))
      .id();
}

// Its types have no sign and at most 16 bits.
ValueId lower_bit_shift(NodeReader& node) {
  const auto kind = node.choice<Binary::Kind>(
      "direction", {{"LEFT", Binary::Kind::Mul}, {"RIGHT", Binary::Kind::Div}});
  const Expression x = Expression::input(node, 0);
  if (x.dtype() != DType::UInt8 && x.dtype() != DType::UInt16) reject("it takes uint8 or uint16");
  const Expression bits =
      Expression::input(node, 1).cast(DType::Int64).apply(Binary::Kind::Min, 16);
  const Expression two = Expression::integers(node, {2}).reshaped({});
  return x.cast(DType::Int64).apply(kind, two.apply(Binary::Kind::Pow, bits)).cast(x.dtype()).id();
}

ValueId lower_global_pool(NodeReader& node, Reduce::Kind kind) {
  return node.add(Reduce{kind, true, Reduce::DefaultAxes::Spatial}, {node.input(0)});
}

ValueId lower_arg_extreme(NodeReader& node, Reduce::Kind kind) {
  const Reduce op{.kind = kind,
                  .keep_dims = node.flag("keepdims", true),
                  .select_last_index = node.flag("select_last_index")};
  return node.add(op, {node.input(0), node.add_integers({node.integer("axis", 0)})});
}

void add_unary_lowerings(Lowerings& table) {
  using enum Unary::Kind;
  for (const Unary::Kind kind :
       {Relu, Sigmoid, HardSwish,  Tanh,  Mish, Softplus, Erf,   Sqrt,  Exp, Log,
        Neg,  Abs,     Reciprocal, Floor, Ceil, Round,    Sign,  Sin,   Cos, Tan,
        Asin, Acos,    Atan,       Sinh,  Cosh, Asinh,    Acosh, Atanh, Not}) {
    table[std::string(Unary{kind}.name())] = [kind](NodeReader& node) {
      return node.add(Unary{kind}, {node.input(0)});
    };
  }
  table["LeakyRelu"] = [](NodeReader& node) {
    return node.add(Unary{LeakyRelu, node.real("alpha", 0.01F)}, {node.input(0)});
  };
  table["Elu"] = [](NodeReader& node) {
    return node.add(Unary{Elu, node.real("alpha", 1)}, {node.input(0)});
  };
  table["Selu"] = [](NodeReader& node) {
    return node.add(Unary{Selu, node.real("alpha", 1.67326324F), node.real("gamma", 1.05070099F)},
                    {node.input(0)});
  };
  table["HardSigmoid"] = [](NodeReader& node) {
    return node.add(Unary{HardSigmoid, node.real("alpha", 0.2F), node.real("beta", 0.5F)},
                    {node.input(0)});
  };
  table["Gelu"] = [](NodeReader& node) {
    return node.add(
        Unary{node.choice<Unary::Kind>("approximate", {{"none", Gelu}, {"tanh", GeluTanh}})},
        {node.input(0)});
  };
  table["Softsign"] = [](NodeReader& node) {
    const ValueId size = node.add(Unary{Abs}, {node.input(0)});
    return node.add(
        Binary{Binary::Kind::Div},
        {node.input(0), node.add(Binary{Binary::Kind::Add}, {size, node.add_scalar(1)})});
  };
  table["IsNaN"] = [](NodeReader& node) {
    const Expression x = Expression::input(node, 0);
    return x.apply(Binary::Kind::Equal, x).apply(Not).id();
  };
  table["IsInf"] = lower_is_inf;
  table["BitwiseNot"] = [](NodeReader& node) {
    return Expression::input(node, 0).apply(Binary::Kind::BitwiseXor, -1).id();
  };
  table["Clip"] = lower_clip;
  table["Cast"] = lower_cast;
  table["CastLike"] = [](NodeReader& node) {
    node.ignore({"saturate", "round_mode"});
    return node.add(Cast{node.dtype_of(node.input(1))}, {node.input(0)});
  };
}

void add_binary_lowerings(Lowerings& table) {
  using enum Binary::Kind;
  for (const Binary::Kind kind :
       {Add, Sub, Mul, Div, Pow, PRelu, Equal, Less, Greater, LessOrEqual, GreaterOrEqual, And, Or,
        Xor, BitwiseAnd, BitwiseOr, BitwiseXor}) {
    table[std::string(Binary{kind}.name())] = std::bind_back(lower_binary, kind);
  }
  table["Mod"] = [](NodeReader& node) {
    return lower_binary(node, node.flag("fmod") ? FMod : Mod);
  };
  table["Min"] = std::bind_back(lower_variadic, Min);
  table["Max"] = std::bind_back(lower_variadic, Max);
  table["Sum"] = std::bind_back(lower_variadic, Add);
  table["Mean"] = lower_mean;
  table["BitShift"] = lower_bit_shift;
  table["Where"] = [](NodeReader& node) { return node.add(Where{}, node.inputs()); };
}

void add_reduce_lowerings(Lowerings& table) {
  using enum Reduce::Kind;
  for (const Reduce::Kind kind : {Sum, Mean, Max, Min, Prod, L2}) {
    table[std::string(Reduce{kind}.name())] = std::bind_back(lower_reduce, kind);
  }
  table["ReduceL1"] = [](NodeReader& node) {
    return reduced(node, Sum, node.add(Unary{Unary::Kind::Abs}, {node.input(0)}));
  };
  table["ReduceSumSquare"] = [](NodeReader& node) {
    return reduced(node, Sum, node.add(Binary{Binary::Kind::Mul}, {node.input(0), node.input(0)}));
  };
  table["ReduceLogSum"] = [](NodeReader& node) {
    return node.add(Unary{Unary::Kind::Log}, {lower_reduce(node, Sum)});
  };
  table["ReduceLogSumExp"] = lower_log_sum_exp;
  table["GlobalAveragePool"] = std::bind_back(lower_global_pool, Mean);
  table["GlobalMaxPool"] = std::bind_back(lower_global_pool, Max);
  table["ArgMax"] = std::bind_back(lower_arg_extreme, ArgMax);
  table["ArgMin"] = std::bind_back(lower_arg_extreme, ArgMin);
  table.limit({"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1",
               "ReduceL2", "ReduceSumSquare", "ArgMax", "ArgMin"},
              "Integers are exact up to 2^53");
}

}  // namespace

void add_arithmetic_lowerings(Lowerings& table) {
  add_unary_lowerings(table);
  add_binary_lowerings(table);
  add_reduce_lowerings(table);
}

}  // namespace convserve
