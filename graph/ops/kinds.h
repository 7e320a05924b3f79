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
  // Rounds to what a uint8 with that scale and zero point can stand for. Only plans have it.
  FakeQuantize,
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

constexpr bool is_activation(UnaryKind kind) { return kind <= UnaryKind::FakeQuantize; }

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
