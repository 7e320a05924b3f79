#include "model_loader/quantization.h"

#include <cmath>

#include "base/error.h"
#include "model_loader/expression.h"

namespace convserve {
namespace {

using enum Binary::Kind;

std::pair<int32_t, int32_t> range_of(DType dtype) {
  switch (dtype) {
    case DType::Int8: return {INT8_MIN, INT8_MAX};
    case DType::UInt8: return {0, UINT8_MAX};
    case DType::UInt16: return {0, UINT16_MAX};
    default: fail(Code::Unimplemented, "quantising to {} is not supported", name_of(dtype));
  }
}

// A scale or a zero point as float32, so that it broadcasts against x.
ValueId spread(NodeReader& node, ValueId x, ValueId given, int64_t axis, int64_t block = 0) {
  const Tensor* constant = node.constant(given);
  if (constant != nullptr && constant->size() == 1) return node.add_scalar(constant->reals()[0]);
  const ValueId values = node.as_float32(given);
  if (block == 0)
    return axis == -1 ? values : Expression(node, values).aligned_to({node, x}, axis).id();
  const ValueId positions = Expression(node, x).size(axis).counting().id();
  return node.add(Gather{axis},
                  {values, node.add(Binary{Div}, {positions, node.add_integers({block})})});
}

std::optional<Quantization> constant_quantization(NodeReader& node, ValueId x,
                                                  const Scaling& scaling, DType dtype) {
  const Tensor* scales = node.constant(node.input(scaling.scale_input));
  const ValueId zero_input = node.optional_input(scaling.scale_input + 1);
  const Tensor* zero_points = node.constant(zero_input);
  if (!is_byte(dtype) || scaling.block > 0 || scales == nullptr || scales->size() == 0 ||
      (scales->size() > 1 && scales->shape().size() > 1)) {
    return std::nullopt;
  }
  if (zero_input != kAbsent && (zero_points == nullptr || zero_points->dtype() != dtype ||
                                zero_points->size() != scales->size())) {
    return std::nullopt;
  }
  Quantization result{.axis = scaling.axis};
  std::tie(result.low, result.high) = range_of(dtype);
  // A filter of zeros may have a scale of zero.
  const bool is_stored = node.constant(x) != nullptr && is_byte(node.dtype_of(x));
  for (const double scale : scales->reals()) {
    result.scales.push_back(static_cast<float>(scale));
    const bool is_usual = std::isnormal(result.scales.back()) && scale > 0;
    if (is_stored ? !std::isfinite(scale) : !is_usual) return std::nullopt;
  }
  if (zero_points != nullptr) result.zero_points.assign_range(zero_points->integers());
  result.zero_points.resize(result.scales.size());
  return result;
}

}  // namespace

ValueId quantized(NodeReader& node, ValueId x, const Scaling& scaling, DType to) {
  const auto [least, most] = range_of(to);
  const ValueId reals = node.as_float32(x);
  if (std::optional<Quantization> known = constant_quantization(node, reals, scaling, to)) {
    return node.add(Quantize{std::move(*known), to}, {reals});
  }
  const auto parameter = [&](size_t input) {
    return spread(node, x, node.input(input), scaling.axis, scaling.block);
  };
  ValueId steps = node.add(Binary{Div}, {reals, parameter(scaling.scale_input)});
  steps = node.add(Unary{Unary::Kind::Round}, {steps});
  if (node.optional_input(scaling.scale_input + 1) != kAbsent) {
    steps = node.add(Binary{Add}, {steps, parameter(scaling.scale_input + 1)});
  }
  const Unary clip{Unary::Kind::Clip, static_cast<float>(least), static_cast<float>(most)};
  return node.add_exact_cast(to, node.add(clip, {steps}));
}

ValueId dequantized(NodeReader& node, ValueId x, const Scaling& scaling) {
  if (auto known = constant_quantization(node, x, scaling, node.dtype_of(x))) {
    return node.add(Dequantize{std::move(*known)}, {x});
  }
  const auto parameter = [&](size_t input) {
    return spread(node, x, node.input(input), scaling.axis, scaling.block);
  };
  ValueId steps = node.as_float32(x);
  if (node.optional_input(scaling.scale_input + 1) != kAbsent) {
    steps = node.add(Binary{Sub}, {steps, parameter(scaling.scale_input + 1)});
  }
  return node.add(Binary{Mul}, {steps, parameter(scaling.scale_input)});
}

ValueId centred(NodeReader& node, ValueId x, ValueId zero_point, int64_t axis) {
  const Tensor* known = node.constant(zero_point);
  const bool is_stored = node.constant(x) != nullptr && is_byte(node.dtype_of(x));
  if (is_stored && known != nullptr && known->size() > 0 && known->shape().size() <= 1) {
    Quantization shift{.scales = std::vector(known->size(), 1.0F), .axis = axis};
    shift.zero_points.assign_range(known->integers());
    std::tie(shift.low, shift.high) = range_of(node.dtype_of(x));
    return node.add(Dequantize{std::move(shift)}, {x});
  }
  if (zero_point == kAbsent) return node.as_float32(x);
  return node.add(Binary{Sub}, {node.as_float32(x), spread(node, x, zero_point, axis)});
}

}  // namespace convserve
