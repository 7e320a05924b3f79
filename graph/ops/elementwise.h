#pragma once

#include <variant>

#include "graph/ops/kinds.h"
#include "graph/ops/rules.h"

namespace convserve {

struct Unary {
  using Kind = UnaryKind;
  Kind kind = Kind::Relu;
  // ONNX's attributes of these names. Clip keeps its bounds here, FakeQuantize its scale and zero
  // point, and Selu its gamma in beta.
  float alpha = 0;
  float beta = 0;

  std::string_view name() const;
  TensorType resolve(const Arguments& inputs) const;
  static Box footprint(const FootprintQuery& query) { return query.output; }
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

struct Binary {
  using Kind = BinaryKind;
  Kind kind = Kind::Add;

  std::string_view name() const;
  TensorType resolve(const Arguments& inputs) const;
  static Box footprint(const FootprintQuery& query) { return broadcast_footprint(query); }
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

struct Where {
  static constexpr std::string_view kName = "Where";

  static TensorType resolve(const Arguments& inputs);
  static Box footprint(const FootprintQuery& query) { return broadcast_footprint(query); }
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

struct Cast {
  static constexpr std::string_view kName = "Cast";
  DType to = DType::Float32;

  TensorType resolve(const Arguments& inputs) const { return {to, inputs.shape(0)}; }
  static Box footprint(const FootprintQuery& query) { return query.output; }
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

// x * scale + shift, with one scale and one shift for each channel: an inference BatchNorm.
struct ScaleShift {
  static constexpr std::string_view kName = "BatchNormalization";

  static TensorType resolve(const Arguments& inputs);
  static Box footprint(const FootprintQuery& query);
  static Shift shift(const ShiftQuery& /*query*/) { return 0; }
};

// Element-wise steps fused onto a convolution or a matrix product. Each Binary takes the running
// value on its left, and on its right the node's next input from kFirstEpilogueInput on.
using EpilogueStep = std::variant<Unary, Binary>;
using Epilogue = std::vector<EpilogueStep>;
constexpr size_t kFirstEpilogueInput = 3;

}  // namespace convserve
