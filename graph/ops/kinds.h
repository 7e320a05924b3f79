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
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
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
  BitwiseAnd,
  BitwiseOr,
  BitwiseXor,
  Equal,
  Less,
  Greater,
  LessOrEqual,
  GreaterOrEqual,
  And,
  Or,
  Xor,
};

// A GruResetLast applies its reset gate after the product with the weights, as PyTorch's does.
enum class RecurrentCell : uint8_t { Plain, Gru, GruResetLast, Lstm };

constexpr int gate_count(RecurrentCell cell) {
  if (cell == RecurrentCell::Plain) return 1;
  return cell == RecurrentCell::Lstm ? 4 : 3;
}

}  // namespace convserve
