#include <numbers>

#include "model_loader/expression.h"
#include "model_loader/lowerings.h"

namespace convserve {
namespace {

using enum Binary::Kind;

struct Transform {
  bool is_inverse = false;
  bool is_onesided = false;

  bool gives_reals() const { return is_inverse && is_onesided; }

  // [positions, their parts, frequencies, their parts], where the parts are real and imaginary.
  Expression matrix(NodeReader& node, const Expression& count, const Expression& parts,
                    const Expression& length) const {
    const Expression from = count.counting().unsqueezed({1, 2, 3});
    const Expression to =
        (is_onesided && !is_inverse ? length / 2 + 1 : length).counting().unsqueezed({1});
    // In float64, so that a sine which should be zero does not leak a large mean into the result.
    const Expression angles = length.counting().cast(DType::Float64) / length.cast(DType::Float64) *
                              ((is_inverse ? 2 : -2) * std::numbers::pi);
    const Expression turns = (from * to).apply(Mod, length);
    const auto times = [&](Unary::Kind kind, const std::vector<double>& rotation) {
      const Expression factors(
          node, node.add_constant(Tensor::from_reals({DType::Float32, {2, 1, 2}}, rotation)));
      return angles.apply(kind).cast(DType::Float32).apply(Gather{}, {turns}) *
             factors.sliced(0, 0, parts).sliced(2, 0, gives_reals() ? 1 : 2);
    };
    const auto count_of = [](const Expression& condition) {
      return condition.cast(DType::Float32);
    };
    // Half of a real signal's spectrum also stands for the other half.
    Expression weights =
        gives_reals()
            ? count_of((from * 2).apply(LessOrEqual, length)) +
                  count_of((from * 2).apply(Less, length).apply(And, from.apply(Greater, 0)))
            : count_of(from.apply(Less, length));
    if (is_inverse) weights = weights / length.cast(DType::Float32);
    return (times(Unary::Kind::Cos, {1, 0, 0, 1}) + times(Unary::Kind::Sin, {0, 1, -1, 0})) *
           weights;
  }

  // A matrix product, which for an image's sides is as quick as a fast transform.
  Expression apply(NodeReader& node, const Expression& x, const Expression& axis,
                   const std::optional<Expression>& length) const {
    const Expression before = x.shape().sliced(0, 0, axis);
    const Expression count = x.shape().apply(Gather{}, {axis});
    const Expression after = x.shape().sliced(0, axis + 1, -1);
    const Expression parts = x.size(-1);
    const Expression factors =
        matrix(node, count, parts, length.value_or(gives_reals() ? (count - 1) * 2 : count));
    const Expression made = factors.shape(2);
    return x.reshaped({before.product(), count, after.product(), parts})
        .transposed({0, 2, 1, 3})
        .reshaped({before.product(), after.product(), count * parts})
        .apply(MatMul{}, {factors.reshaped({count * parts, made.product()})})
        .reshaped({before.product(), after.product(), made})
        .transposed({0, 2, 1, 3})
        .reshaped({before, factors.size(2), after, factors.size(3)});
  }
};

std::optional<Expression> optional_size(NodeReader& node, size_t input) {
  if (node.optional_input(input) == kAbsent) return std::nullopt;
  return Expression::input(node, input).cast(DType::Int64).reshaped({1});
}

ValueId lower_dft(NodeReader& node) {
  const Expression axis = optional_size(node, 2).value_or(
      Expression::integers(node, {node.integer("axis", node.opset() < 20 ? 1 : -2)}));
  const Transform transform{node.flag("inverse"), node.flag("onesided")};
  return transform.apply(node, Expression::input(node, 0), axis, optional_size(node, 1)).id();
}

ValueId lower_stft(NodeReader& node) {
  const Expression signal = Expression::input(node, 0);
  const bool has_window = node.optional_input(2) != kAbsent;
  const Expression step = Expression::input(node, 1).cast(DType::Int64).reshaped({1});
  const Expression length = optional_size(node, 3).value_or(
      has_window ? Expression::input(node, 2).size(0) : signal.size(1));
  const Expression starts = ((signal.size(1) - length) / step + 1).counting() * step;
  Expression frames = signal.apply(Gather{1}, {starts.unsqueezed({1}) + length.counting()});
  if (has_window) frames = frames * Expression::input(node, 2).unsqueezed({1});
  const Transform transform{.is_onesided = node.flag("onesided", true)};
  return transform.apply(node, frames, Expression::integers(node, {2}), std::nullopt).id();
}

}  // namespace

void add_fourier_lowerings(Lowerings& table) {
  table["DFT"] = lower_dft;
  table["STFT"] = lower_stft;
  table.limit({"DFT", "STFT"}, "Time and memory grow with the square of the transform's length");
}

}  // namespace convserve
