#pragma once

#include <cstdint>

// Apart from their operators, so that GPU kernels can include them.
namespace convserve {

enum class UnaryKind : uint8_t {
  Relu,
  LeakyRelu,
  Clip,
  Sigmoid,
  HardSigmoid,
  HardSwish,
  Tanh,
  Elu,
  Selu,
  Gelu,
  GeluTanh,
  Silu,
  Mish,
  Softplus,
  Erf,
  Sqrt,
  Exp,
  Log,
  Neg,
  Abs,
  Reciprocal,
  Floor,
  Ceil,
  Round,
  Sign,
  Sin,
  Cos,
  Not,
};

enum class BinaryKind : uint8_t {
  Add,
  Sub,
  Mul,
  Div,
  Pow,
  Min,
  Max,
  Mod,
  FMod,
  PRelu,
  Equal,
  Less,
  Greater,
  LessOrEqual,
  GreaterOrEqual,
  And,
  Or,
  Xor,
};

}  // namespace convserve
