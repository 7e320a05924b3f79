#pragma once

#include <type_traits>

#include "backends/cuda/functors/elements.h"
#include "graph/ops/kinds.h"

namespace convserve::cuda {

// These let NaN through.
template <class T>
CONVSERVE_HOST_DEVICE T at_least(T x, T least) {
  return x < least ? least : x;
}

template <class T>
CONVSERVE_HOST_DEVICE T within(T x, T least, T most) {
  return at_least(x, least) > most ? most : at_least(x, least);
}

template <class T>
CONVSERVE_HOST_DEVICE T softplus(T x) {
  return at_least(x, T{0}) + std::log1p(std::exp(-std::abs(x)));
}

template <class T>
CONVSERVE_HOST_DEVICE T real_unary(UnaryKind kind, T alpha, T beta, T x) {
  constexpr auto kRootOfHalf = static_cast<T>(0.70710678118654752440);
  constexpr auto kRootOfTwoOverPi = static_cast<T>(0.79788456080286535588);
  constexpr auto kCubicTerm = static_cast<T>(0.044715);
  switch (kind) {
    case UnaryKind::Relu: return at_least(x, T{0});
    case UnaryKind::LeakyRelu: return x < 0 ? alpha * x : x;
    case UnaryKind::Clip: return within(x, alpha, beta);
    case UnaryKind::Sigmoid: return 1 / (1 + std::exp(-x));
    case UnaryKind::HardSigmoid: return within((alpha * x) + beta, T{0}, T{1});
    case UnaryKind::HardSwish: return x * within((x + 3) / 6, T{0}, T{1});
    case UnaryKind::Tanh: return std::tanh(x);
    case UnaryKind::Elu: return x < 0 ? alpha * std::expm1(x) : x;
    case UnaryKind::Selu: return beta * (x < 0 ? alpha * std::expm1(x) : x);
    case UnaryKind::Gelu: return x * std::erfc(-x * kRootOfHalf) / 2;
    case UnaryKind::GeluTanh:
      return x * (1 + std::tanh(kRootOfTwoOverPi * (x + (kCubicTerm * x * x * x)))) / 2;
    case UnaryKind::Silu: return x / (1 + std::exp(-x));
    case UnaryKind::Mish: return x * std::tanh(softplus(x));
    case UnaryKind::Softplus: return softplus(x);
    case UnaryKind::FakeQuantize:
      return within(std::nearbyint(x / alpha), -beta, 255 - beta) * alpha;
    case UnaryKind::Erf: return std::erf(x);
    case UnaryKind::Sqrt: return std::sqrt(x);
    case UnaryKind::Exp: return std::exp(x);
    case UnaryKind::Log: return std::log(x);
    case UnaryKind::Neg: return -x;
    case UnaryKind::Abs: return std::abs(x);
    case UnaryKind::Reciprocal: return 1 / x;
    case UnaryKind::Floor: return std::floor(x);
    case UnaryKind::Ceil: return std::ceil(x);
    case UnaryKind::Round: return std::nearbyint(x);
    case UnaryKind::Sign: return x == 0 || std::isnan(x) ? x : std::copysign(T{1}, x);
    case UnaryKind::Sin: return std::sin(x);
    case UnaryKind::Cos: return std::cos(x);
    case UnaryKind::Tan: return std::tan(x);
    case UnaryKind::Asin: return std::asin(x);
    case UnaryKind::Acos: return std::acos(x);
    case UnaryKind::Atan: return std::atan(x);
    case UnaryKind::Sinh: return std::sinh(x);
    case UnaryKind::Cosh: return std::cosh(x);
    case UnaryKind::Asinh: return std::asinh(x);
    case UnaryKind::Acosh: return std::acosh(x);
    case UnaryKind::Atanh: return std::atanh(x);
    case UnaryKind::Not: break;
  }
  return x == 0 ? 1 : 0;
}

// For the kinds from Equal on.
template <class T>
CONVSERVE_HOST_DEVICE bool holds(BinaryKind kind, T a, T b) {
  switch (kind) {
    case BinaryKind::Equal: return a == b;
    case BinaryKind::Less: return a < b;
    case BinaryKind::Greater: return a > b;
    case BinaryKind::LessOrEqual: return a <= b;
    case BinaryKind::GreaterOrEqual: return a >= b;
    case BinaryKind::And: return a != 0 && b != 0;
    case BinaryKind::Or: return a != 0 || b != 0;
    default: return (a != 0) != (b != 0);
  }
}

// Mod takes the divisor's sign, and FMod the dividend's.
template <class T>
CONVSERVE_HOST_DEVICE T with_sign_of(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

template <class T>
CONVSERVE_HOST_DEVICE T real_binary(BinaryKind kind, T a, T b) {
  switch (kind) {
    case BinaryKind::Add: return a + b;
    case BinaryKind::Sub: return a - b;
    case BinaryKind::Mul: return a * b;
    case BinaryKind::Div: return a / b;
    case BinaryKind::Pow: return b == 2 ? a * a : std::pow(a, b);
    case BinaryKind::Min: return a < b || std::isnan(a) ? a : b;
    case BinaryKind::Max: return a > b || std::isnan(a) ? a : b;
    case BinaryKind::Mod: return with_sign_of(std::fmod(a, b), b);
    case BinaryKind::FMod: return std::fmod(a, b);
    case BinaryKind::PRelu: return a < 0 ? a * b : a;
    default: return holds(kind, a, b) ? 1 : 0;
  }
}

// Integers wrap, so their sums and products are taken without a sign.
CONVSERVE_HOST_DEVICE inline int64_t wrapped(uint64_t value) { return static_cast<int64_t>(value); }

CONVSERVE_HOST_DEVICE inline int64_t integer_unary(UnaryKind kind, int64_t x) {
  if (kind == UnaryKind::Not) return x == 0 ? 1 : 0;
  if (kind == UnaryKind::Relu) return at_least<int64_t>(x, 0);
  if (kind == UnaryKind::Sign) return within<int64_t>(x, -1, 1);
  return kind == UnaryKind::Neg || x < 0 ? wrapped(0 - static_cast<uint64_t>(x)) : x;
}

CONVSERVE_HOST_DEVICE inline int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  for (auto square = static_cast<uint64_t>(base); exponent != 0; exponent /= 2, square *= square) {
    if (exponent % 2 != 0) result *= square;
  }
  return wrapped(result);
}

CONVSERVE_HOST_DEVICE inline bool divides(BinaryKind kind) {
  return kind == BinaryKind::Div || kind == BinaryKind::Mod || kind == BinaryKind::FMod;
}

// A divisor is not zero.
CONVSERVE_HOST_DEVICE inline int64_t integer_binary(BinaryKind kind, int64_t a, int64_t b) {
  const auto left = static_cast<uint64_t>(a);
  const auto right = static_cast<uint64_t>(b);
  if (divides(kind) && b == -1) return kind == BinaryKind::Div ? wrapped(0 - left) : 0;
  switch (kind) {
    case BinaryKind::Add: return wrapped(left + right);
    case BinaryKind::Sub: return wrapped(left - right);
    case BinaryKind::Mul: return wrapped(left * right);
    case BinaryKind::Div: return a / b;
    case BinaryKind::Pow: return integer_power(a, b);
    case BinaryKind::Min: return a < b ? a : b;
    case BinaryKind::Max: return a > b ? a : b;
    case BinaryKind::Mod: return with_sign_of(a % b, b);
    case BinaryKind::FMod: return a % b;
    case BinaryKind::PRelu: return a < 0 ? wrapped(left * right) : a;
    case BinaryKind::BitwiseAnd: return wrapped(left & right);
    case BinaryKind::BitwiseOr: return wrapped(left | right);
    case BinaryKind::BitwiseXor: return wrapped(left ^ right);
    default: return holds(kind, a, b) ? 1 : 0;
  }
}

}  // namespace convserve::cuda
