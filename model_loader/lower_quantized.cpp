#include "base/error.h"
#include "model_loader/lowerings.h"
#include "model_loader/shape_arithmetic.h"
#include "model_loader/tensors.h"

// QuantizeLinear and DequantizeLinear as float32 arithmetic. Quantised weights fold into float32
// ones, and activations are rounded just as the model says but never stored as integers.

namespace convserve {
namespace {

using enum Binary::Kind;

// Spreads a scale or a zero point, as float32, so that it broadcasts against the first input.
class Granularity {
 public:
  explicit Granularity(NodeReader& node)
      : node_(node), axis_(node.integer("axis", 1)), block_(node.integer("block_size", 0)) {
    if (block_ < 0) reject("block_size is negative");
  }

  ValueId spread(size_t input) const {
    const ValueId x = node_.input(0);
    const Tensor* constant = node_.constant(node_.input(input));
    if (constant != nullptr && constant->size() == 1) return node_.add_scalar(constant->reals()[0]);
    const ValueId values = node_.add(Cast{DType::Float32}, {node_.input(input)});
    if (block_ == 0) return aligned_to_axis(node_, x, values, axis_);
    const ValueId positions = counting_up_to(node_, length_of_axis(node_, x, axis_));
    return node_.add(Gather{axis_},
                     {values, node_.add(Binary{Div}, {positions, node_.add_integers({block_})})});
  }

 private:
  NodeReader& node_;
  int64_t axis_;
  int64_t block_;
};

std::pair<float, float> range_of(DType dtype) {
  switch (dtype) {
    case DType::Int8: return {INT8_MIN, INT8_MAX};
    case DType::UInt8: return {0, UINT8_MAX};
    case DType::UInt16: return {0, UINT16_MAX};
    default: fail(Code::Unimplemented, "quantising to {} is not supported", name_of(dtype));
  }
}

void require_float32_or_less(NodeReader& node, std::string_view attribute) {
  const int64_t type = node.integer(attribute, 0);
  if (type != 0 && import_dtype(type) != DType::Float32 && import_dtype(type) != DType::Float16) {
    fail(Code::Unimplemented, "{} {} is not supported", attribute, name_of(import_dtype(type)));
  }
}

ValueId lower_quantize(NodeReader& node) {
  node.ignore({"saturate"});  // It applies to 8-bit floats, which are refused.
  require_float32_or_less(node, "precision");
  const Granularity granularity(node);
  const ValueId zero = node.optional_input(2);
  const int64_t named = node.integer("output_dtype", 0);
  const DType implied = zero == kAbsent ? DType::UInt8 : node.dtype_of(zero);
  const DType dtype = named != 0 ? import_dtype(named) : implied;
  if (zero != kAbsent && dtype != implied) reject("output_dtype is not the zero point's type");

  const ValueId x = node.add(Cast{DType::Float32}, {node.input(0)});
  ValueId steps =
      node.add(Unary{Unary::Kind::Round}, {node.add(Binary{Div}, {x, granularity.spread(1)})});
  if (zero != kAbsent) steps = node.add(Binary{Add}, {steps, granularity.spread(2)});
  const auto [least, most] = range_of(dtype);
  return node.add_exact_cast(dtype, node.add(Unary{Unary::Kind::Clip, least, most}, {steps}));
}

// The whole numbers as float32. If they come straight from a QuantizeLinear, it still has them so.
ValueId steps_of(NodeReader& node) {
  const ValueId x = node.input(0);
  const ValueId before_cast = node.float32_form(x);
  return before_cast != kAbsent ? before_cast : node.add(Cast{DType::Float32}, {x});
}

ValueId lower_dequantize(NodeReader& node) {
  require_float32_or_less(node, "output_dtype");
  const Granularity granularity(node);
  ValueId steps = steps_of(node);
  if (node.optional_input(2) != kAbsent) {
    steps = node.add(Binary{Sub}, {steps, granularity.spread(2)});
  }
  return node.add(Binary{Mul}, {steps, granularity.spread(1)});
}

}  // namespace

void add_quantized_lowerings(Lowerings& table) {
  table["QuantizeLinear"] = lower_quantize;
  table["DequantizeLinear"] = lower_dequantize;
  table.limit({"QuantizeLinear", "DequantizeLinear"},
              "int8, uint8 and uint16, and int32 for biases; computed in float32");
}

}  // namespace convserve
