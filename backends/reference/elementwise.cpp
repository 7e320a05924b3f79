#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/reference/operators.h"
#include "base/error.h"

namespace convserve::reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double unary(const Unary& op, double x) {
  using enum Unary::Kind;
  const double alpha = op.alpha;
  const double beta = op.beta;
  switch (op.kind) {
    case Relu: return std::max(x, 0.0);
    case LeakyRelu: return x < 0 ? alpha * x : x;
    case Clip: return std::min(std::max(x, alpha), beta);
    case Sigmoid: return sigmoid(x);
    case HardSigmoid: return std::clamp((alpha * x) + beta, 0.0, 1.0);
    case HardSwish: return x * std::clamp((x / 6) + 0.5, 0.0, 1.0);
    case Tanh: return std::tanh(x);
    case Elu: return x < 0 ? alpha * std::expm1(x) : x;
    case Selu: return beta * (x < 0 ? alpha * std::expm1(x) : x);
    case Gelu: return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    case GeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x)))) /
             2;
    case Silu: return x * sigmoid(x);
    case Mish: return x * std::tanh(softplus(x));
    case Softplus: return softplus(x);
    case FakeQuantize: {
      const double steps = std::nearbyint(static_cast<float>(x) / op.alpha);
      return static_cast<float>(std::min(std::max(steps, -beta), UINT8_MAX - beta) * alpha);
    }
    case Erf: return std::erf(x);
    case Sqrt: return std::sqrt(x);
    case Exp: return std::exp(x);
    case Log: return std::log(x);
    case Neg: return -x;
    case Abs: return std::abs(x);
    case Reciprocal: return 1 / x;
    case Floor: return std::floor(x);
    case Ceil: return std::ceil(x);
    case Round: return std::nearbyint(x);
    case Sign: return x == 0 || std::isnan(x) ? x : std::copysign(1, x);
    case Sin: return std::sin(x);
    case Cos: return std::cos(x);
    case Tan: return std::tan(x);
    case Asin: return std::asin(x);
    case Acos: return std::acos(x);
    case Atan: return std::atan(x);
    case Sinh: return std::sinh(x);
    case Cosh: return std::cosh(x);
    case Asinh: return std::asinh(x);
    case Acosh: return std::acosh(x);
    case Atanh: return std::atanh(x);
    case Not: return x == 0 ? 1 : 0;
  }
  std::unreachable();
}

// Wide enough that no operation on two int64 values overflows; storing the result wraps it.
using Wide = __int128;

Wide unary(const Unary& op, Wide x) {
  using enum Unary::Kind;
  if (op.kind == Not) return x == 0 ? 1 : 0;
  if (op.kind == Relu) return std::max<Wide>(x, 0);
  if (op.kind == Sign) return std::clamp<Wide>(x, -1, 1);
  return op.kind == Neg || x < 0 ? -x : x;
}

double remainder_of(double a, double b) { return std::fmod(a, b); }
Wide remainder_of(Wide a, Wide b) { return a % b; }

double power(double a, double b) { return std::pow(a, b); }
Wide power(Wide a, Wide b) {
  if (b < 0) return a == 1 || a == -1 ? power(a, -b) : 0;
  uint64_t result = 1;
  for (auto square = static_cast<uint64_t>(a); b > 0; b /= 2, square *= square) {
    if (b % 2 == 1) result *= square;
  }
  return static_cast<int64_t>(result);
}

template <class T>
T binary(Binary::Kind kind, T a, T b) {
  using enum Binary::Kind;
  if (std::is_same_v<T, Wide> && b == 0 && (kind == Div || kind == Mod || kind == FMod)) {
    reject("an integer is divided by zero");
  }
  switch (kind) {
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Div: return a / b;
    case Pow: return power(a, b);
    case Min: return a < b || std::isnan(static_cast<double>(a)) ? a : b;
    case Max: return a > b || std::isnan(static_cast<double>(a)) ? a : b;
    case FMod: return remainder_of(a, b);
    case Mod: {
      const T remainder = remainder_of(a, b);
      return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
    }
    case PRelu: return a < 0 ? a * b : a;
    case BitwiseAnd: return static_cast<T>(Wide(a) & Wide(b));
    case BitwiseOr: return static_cast<T>(Wide(a) | Wide(b));
    case BitwiseXor: return static_cast<T>(Wide(a) ^ Wide(b));
    case Equal: return a == b;
    case Less: return a < b;
    case Greater: return a > b;
    case LessOrEqual: return a <= b;
    case GreaterOrEqual: return a >= b;
    case And: return a != 0 && b != 0;
    case Or: return a != 0 || b != 0;
    case Xor: return (a != 0) != (b != 0);
  }
  std::unreachable();
}

}  // namespace

double apply(const Unary& op, double value) { return unary(op, value); }

double apply_epilogue(const Epilogue& epilogue, const Call& call, const Index& index,
                      double value) {
  size_t next = kFirstEpilogueInput;
  for (const EpilogueStep& step : epilogue) {
    if (const auto* activation = std::get_if<Unary>(&step)) {
      value = unary(*activation, value);
    } else {
      const Reader& operand = call.inputs[next++];
      value = binary(std::get<Binary>(step).kind, value, operand.real(operand.broadcast(index)));
    }
  }
  return value;
}

void compute(const Unary& op, const Call& call) {
  const Reader& x = call.inputs[0];
  if (x.holds_reals()) {
    call.fill([&](const Index& i) { return unary(op, x.real(i)); });
  } else {
    call.fill([&](const Index& i) { return static_cast<int64_t>(unary(op, Wide{x.integer(i)})); });
  }
}

void compute(const Binary& op, const Call& call) {
  const Reader& a = call.inputs[0];
  const Reader& b = call.inputs[1];
  if (a.holds_reals() || b.holds_reals()) {
    call.fill([&](const Index& i) {
      return binary(op.kind, a.real(a.broadcast(i)), b.real(b.broadcast(i)));
    });
  } else {
    call.fill([&](const Index& i) {
      return static_cast<int64_t>(
          binary<Wide>(op.kind, a.integer(a.broadcast(i)), b.integer(b.broadcast(i))));
    });
  }
}

void compute(const Where& /*op*/, const Call& call) {
  const Reader& condition = call.inputs[0];
  call.fill([&](const Index& i) {
    const Reader& chosen = call.inputs[condition.integer(condition.broadcast(i)) != 0 ? 1 : 2];
    return chosen.at(chosen.broadcast(i));
  });
}

void compute(const Cast& /*op*/, const Call& call) {
  const Reader& x = call.inputs[0];
  if (is_floating(x.view.dtype)) {
    call.fill([&](const Index& i) { return x.real(i); });
  } else {
    call.fill([&](const Index& i) { return x.integer(i); });
  }
}

void compute(const ScaleShift& /*op*/, const Call& call) {
  call.fill([&](const Index& i) {
    return (call.inputs[0].real(i) * call.inputs[1].real({i[1]})) + call.inputs[2].real({i[1]});
  });
}

void compute(const Quantize& op, const Call& call) {
  Call encoded = call;
  encoded.output.quantization = &op.quantization;
  encoded.fill([&](const Index& i) { return call.inputs[0].real(i); });
}

void compute(const Dequantize& op, const Call& call) {
  Reader x = call.inputs[0];
  x.quantization = &op.quantization;
  call.fill([&](const Index& i) { return x.real(i); });
}

void compute(const Lookup& op, const Call& call) {
  call.fill([&](const Index& i) {
    return int64_t{(*op.table)[std::to_integer<uint8_t>(*call.inputs[0].at(i))]};
  });
}

}  // namespace convserve::reference
