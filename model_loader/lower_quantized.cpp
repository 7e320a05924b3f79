#include "base/error.h"
#include "model_loader/lowerings.h"
#include "model_loader/quantization.h"
#include "model_loader/tensors.h"

// Each operator on quantised tensors is lowered as its float32 namesake, between a Dequantize and a
// Quantize. A plan joins them again where its device computes on bytes.

namespace convserve {
namespace {

using enum Binary::Kind;

ValueId lower_as(NodeReader& node, std::string_view name, std::vector<ValueId> inputs) {
  return node.stand_in(Lowerings::all().find(name)->second.lower, std::move(inputs), node.opset());
}

// Of an input that its scale and zero point follow.
ValueId real_input(NodeReader& node, size_t input, int64_t axis = 1) {
  return dequantized(node, node.input(input), {input + 1, axis});
}

// It has the type of its zero point or, without one, that of the input `like`.
ValueId quantized_output(NodeReader& node, ValueId y, size_t scale_input, size_t like = 0) {
  const ValueId zero_point = node.optional_input(scale_input + 1);
  return quantized(node, y, {scale_input},
                   node.dtype_of(zero_point != kAbsent ? zero_point : node.input(like)));
}

// Anything but one number is then refused.
ValueId as_scalar(NodeReader& node, ValueId value) {
  const Tensor* constant = node.constant(value);
  if (value == kAbsent || (constant != nullptr && constant->size() == 1)) return value;
  return node.add(Reshape{}, {value, node.add_integers({})});
}

void require_float32_or_less(NodeReader& node, std::string_view attribute) {
  const int64_t type = node.integer(attribute, 0);
  if (type != 0 && import_dtype(type) != DType::Float32 && import_dtype(type) != DType::Float16) {
    fail(Code::Unimplemented, "{} {} is not supported", attribute, name_of(import_dtype(type)));
  }
}

Scaling read_scaling(NodeReader& node) {
  const Scaling scaling{1, node.integer("axis", 1), node.integer("block_size", 0)};
  if (scaling.block < 0) reject("block_size is negative");
  return scaling;
}

ValueId lower_quantize(NodeReader& node) {
  node.ignore({"saturate"});  // It applies to 8-bit floats, which are refused.
  require_float32_or_less(node, "precision");
  const ValueId zero = node.optional_input(2);
  const int64_t named = node.integer("output_dtype", 0);
  const DType implied = zero == kAbsent ? DType::UInt8 : node.dtype_of(zero);
  const DType dtype = named != 0 ? import_dtype(named) : implied;
  if (zero != kAbsent && dtype != implied) reject("output_dtype is not the zero point's type");
  return quantized(node, node.input(0), read_scaling(node), dtype);
}

ValueId lower_dequantize(NodeReader& node) {
  require_float32_or_less(node, "output_dtype");
  return dequantized(node, node.input(0), read_scaling(node));
}

// An int32 bias counts in steps of the input's scale times the weights'.
ValueId real_bias(NodeReader& node, size_t input) {
  if (node.optional_input(input) == kAbsent) return kAbsent;
  const ValueId step =
      node.add(Binary{Mul}, {node.as_float32(node.input(1)), node.as_float32(node.input(4))});
  return node.add(Binary{Mul}, {node.as_float32(node.input(input)), step});
}

ValueId lower_conv(NodeReader& node) {
  const ValueId y =
      lower_as(node, "Conv", {real_input(node, 0), real_input(node, 3, 0), real_bias(node, 8)});
  return quantized_output(node, y, 6);
}

void require_one_scale(NodeReader& node, size_t input) {
  const Tensor* scale = node.constant(node.input(input));
  if (scale != nullptr && scale->size() != 1) {
    fail(Code::Unimplemented, "input {} must be one scale, but is {}", input,
         format_type(scale->type()));
  }
}

// A scale for each row of the first input has that input's rank, or is a list.
ValueId lower_product(NodeReader& node) {
  require_one_scale(node, 1);
  require_one_scale(node, 6);
  const auto per_tensor = [&](size_t input) { return as_scalar(node, node.optional_input(input)); };
  const auto lower = [](NodeReader& given) {
    const ValueId y = given.add(MatMul{}, {real_input(given, 0), real_input(given, 3, -1)});
    return quantized_output(given, y, 6);
  };
  return node.stand_in(lower,
                       {node.input(0), per_tensor(1), per_tensor(2), node.input(3), node.input(4),
                        node.input(5), per_tensor(6), per_tensor(7)},
                       node.opset());
}

ValueId lower_quantized_gemm(NodeReader& node) {
  require_one_scale(node, 1);
  ValueId bias = real_bias(node, 6);
  if (const float alpha = node.real("alpha", 1); bias != kAbsent && alpha != 1) {
    bias = node.add(Binary{Mul}, {bias, node.add_scalar(alpha)});
  }
  const ValueId weights = real_input(node, 3, node.flag("transB") ? 0 : 1);
  const ValueId y = lower_as(node, "Gemm", {real_input(node, 0), weights, bias});
  return node.optional_input(7) == kAbsent ? y : quantized_output(node, y, 7);
}

ValueId lower_unary(NodeReader& node, std::string_view name) {
  if (node.flag("channels_last")) fail(Code::Unimplemented, "channels_last is not supported");
  const Lowering& lower = Lowerings::all().find(name)->second.lower;
  // QLinearSoftmax names the opset whose Softmax it means.
  const auto opset = static_cast<int>(node.integer("opset", node.opset()));
  return quantized_output(node, node.stand_in(lower, {real_input(node, 0)}, opset), 3);
}

ValueId lower_quantized_binary(NodeReader& node, Binary::Kind kind) {
  return quantized_output(node, node.add(Binary{kind}, {real_input(node, 0), real_input(node, 3)}),
                          6);
}

ValueId lower_concat(NodeReader& node) {
  std::vector<ValueId> parts;
  for (size_t i = 2; i < node.inputs().size(); i += 3) parts.push_back(real_input(node, i));
  if (parts.empty()) reject("it has nothing to join");
  return quantized_output(node, lower_as(node, "Concat", std::move(parts)), 0, 2);
}

ValueId lower_where(NodeReader& node) {
  const ValueId y = node.add(Where{}, {node.input(0), real_input(node, 1), real_input(node, 4)});
  return quantized_output(node, y, 7, 1);
}

ValueId lower_dynamic_quantize(NodeReader& node) {
  const ValueId x = node.input(0);
  const ValueId zero = node.add_scalar(0);
  const auto extreme = [&](Reduce::Kind kind, Binary::Kind with_zero) {
    return node.add(Binary{with_zero}, {node.add(Reduce{kind, false}, {x}), zero});
  };
  const ValueId least = extreme(Reduce::Kind::Min, Min);
  const ValueId range = node.add(Binary{Sub}, {extreme(Reduce::Kind::Max, Max), least});
  // As in ONNX Runtime, a tensor of zeros has a scale of 1.
  const ValueId scale =
      node.add(Where{}, {node.add(Binary{Equal}, {range, zero}), node.add_scalar(1),
                         node.add(Binary{Div}, {range, node.add_scalar(UINT8_MAX)})});
  const auto steps_of = [&](ValueId value) {
    return node.add(Unary{Unary::Kind::Round}, {node.add(Binary{Div}, {value, scale})});
  };
  const Unary saturate{Unary::Kind::Clip, 0, UINT8_MAX};
  const ValueId zero_point = node.add(saturate, {node.add(Binary{Sub}, {zero, steps_of(least)})});
  node.add_extra_output(scale);
  node.add_extra_output(node.add_exact_cast(DType::UInt8, zero_point));
  return node.add_exact_cast(
      DType::UInt8, node.add(saturate, {node.add(Binary{Add}, {steps_of(x), zero_point})}));
}

// Quantisers cast the sums to float32 at once, and that reader gets a float32 layer. Any other gets
// sums in float64, which are exact but slow.
ValueId lower_integer_layer(NodeReader& node, std::string_view name, int64_t weights_axis) {
  const ValueId x = centred(node, node.input(0), as_scalar(node, node.optional_input(2)), -1);
  const ValueId weights = centred(node, node.input(1), node.optional_input(3), weights_axis);
  const auto wide = [&](ValueId value) { return node.add(Cast{DType::Float64}, {value}); };
  const ValueId sums =
      node.add(Cast{DType::Int32}, {lower_as(node, name, {wide(x), wide(weights)})});
  node.note_float32_form(sums, lower_as(node, name, {x, weights}));
  return sums;
}

void add_microsoft_lowerings(Lowerings& table) {
  const auto add = [&](const std::string& name, Lowering lower) {
    table[std::string(kMicrosoftDomain) + "." + name] = std::move(lower);
  };
  add("QuantizeLinear", lower_quantize);
  add("DequantizeLinear", lower_dequantize);
  add("QGemm", lower_quantized_gemm);
  add("QLinearAdd", std::bind_back(lower_quantized_binary, Add));
  add("QLinearMul", std::bind_back(lower_quantized_binary, Mul));
  add("QLinearConcat", lower_concat);
  add("QLinearWhere", lower_where);
  for (const std::string_view name :
       {"AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid", "Softmax"}) {
    add("QLinear" + std::string(name), std::bind_back(lower_unary, name));
  }
}

}  // namespace

void add_quantized_lowerings(Lowerings& table) {
  table["QuantizeLinear"] = lower_quantize;
  table["DequantizeLinear"] = lower_dequantize;
  table["QLinearConv"] = lower_conv;
  table["QLinearMatMul"] = lower_product;
  table["DynamicQuantizeLinear"] = lower_dynamic_quantize;
  table["ConvInteger"] = std::bind_back(lower_integer_layer, "Conv", 0);
  table["MatMulInteger"] = std::bind_back(lower_integer_layer, "MatMul", -1);
  add_microsoft_lowerings(table);
  table.limit({"QuantizeLinear", "DequantizeLinear"},
              "int8, uint8 and uint16, and int32 for biases");
  table.limit({"QLinearMatMul", "MatMulInteger"}, "One scale and zero point for the first input");
}

}  // namespace convserve
