#include <cmath>
#include <numbers>

#include "graph/rewrites/rewrites.h"

namespace convserve {
namespace {

using enum Binary::Kind;

// Each matcher returns the part that it looks for, or kAbsent, and accepts kAbsent.
class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph) {}

  // x in x * sigmoid(x).
  ValueId silu_argument(ValueId id) const {
    for (size_t side = 0; side < 2; ++side) {
      const ValueId x = operand(id, Mul, side);
      if (x != kAbsent && argument(operand(id, Mul, 1 - side), Unary::Kind::Sigmoid) == x) return x;
    }
    return kAbsent;
  }

  // x in x * tanh(softplus(x)).
  ValueId mish_argument(ValueId id) const {
    for (size_t side = 0; side < 2; ++side) {
      const ValueId x = operand(id, Mul, side);
      const ValueId inner = argument(operand(id, Mul, 1 - side), Unary::Kind::Tanh);
      if (x != kAbsent && argument(inner, Unary::Kind::Softplus) == x) return x;
    }
    return kAbsent;
  }

  // x in x * hard_sigmoid(x), or in x * clip(x + 3, 0, 6) / 6 with the division anywhere.
  ValueId hard_swish_argument(ValueId id) const {
    for (size_t side = 0; side < 2; ++side) {
      const ValueId x = operand(id, Mul, side);
      const ValueId gate = operand(id, Mul, 1 - side);
      if (x != kAbsent && (argument(gate, {Unary::Kind::HardSigmoid, 1.0F / 6, 0.5F}) == x ||
                           clipped_argument(sextupled(gate)) == x)) {
        return x;
      }
      const ValueId factor = operand(sextupled(id), Mul, side);
      if (factor != kAbsent && clipped_argument(operand(sextupled(id), Mul, 1 - side)) == factor) {
        return factor;
      }
    }
    return kAbsent;
  }

  // x in 0.5 * x * (1 + erf(x / sqrt(2))), with the half applied to the product or to a factor.
  ValueId gelu_argument(ValueId id) const {
    const ValueId halved = beside(id, Mul, 0.5);
    for (size_t side = 0; side < 2; ++side) {
      const ValueId left = operand(id, Mul, side);
      const ValueId right = operand(id, Mul, 1 - side);
      for (const auto& [x, gate] :
           {std::pair{operand(halved, Mul, side), operand(halved, Mul, 1 - side)},
            std::pair{beside(left, Mul, 0.5), right}, std::pair{left, beside(right, Mul, 0.5)}}) {
        if (x != kAbsent && gate_argument(gate) == x) return x;
      }
    }
    return kAbsent;
  }

 private:
  ValueId gate_argument(ValueId id) const {
    const ValueId scaled = argument(beside(id, Add, 1), Unary::Kind::Erf);
    return is_scalar(operand(scaled, Div, 1), std::numbers::sqrt2)
               ? operand(scaled, Div, 0)
               : beside(scaled, Mul, 1 / std::numbers::sqrt2);
  }

  ValueId argument(ValueId id, Unary::Kind kind) const {
    const auto* unary = graph_.op<Unary>(id);
    return unary != nullptr && unary->kind == kind ? graph_.nodes[id].input(0) : kAbsent;
  }

  ValueId argument(ValueId id, const Unary& wanted) const {
    const auto* unary = graph_.op<Unary>(id);
    const bool is_alike = unary != nullptr && std::abs(unary->alpha - wanted.alpha) < 1e-6 &&
                          unary->beta == wanted.beta;
    return is_alike ? argument(id, wanted.kind) : kAbsent;
  }

  // x in clip(x + 3, 0, 6).
  ValueId clipped_argument(ValueId id) const {
    return beside(argument(id, {Unary::Kind::Clip, 0, 6}), Add, 3);
  }

  // x in x / 6.
  ValueId sextupled(ValueId id) const {
    return is_scalar(operand(id, Div, 1), 6) ? operand(id, Div, 0) : beside(id, Mul, 1.0 / 6);
  }

  ValueId operand(ValueId id, Binary::Kind kind, size_t side) const {
    const auto* binary = graph_.op<Binary>(id);
    return binary != nullptr && binary->kind == kind ? graph_.nodes[id].input(side) : kAbsent;
  }

  // The other operand of a commutative operation with `number`.
  ValueId beside(ValueId id, Binary::Kind kind, double number) const {
    for (size_t side = 0; side < 2; ++side) {
      if (is_scalar(operand(id, kind, side), number)) return operand(id, kind, 1 - side);
    }
    return kAbsent;
  }

  bool is_scalar(ValueId id, double number) const {
    const Tensor* value = graph_.constant(id);
    return value != nullptr && value->shape().empty() &&
           std::abs(value->reals()[0] - number) < 1e-6;
  }

  const Graph& graph_;
};

}  // namespace

void fuse_activations(Graph& graph) {
  const Matcher match(graph);
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    for (const auto& [kind, x] : {std::pair{Unary::Kind::Silu, match.silu_argument(id)},
                                  std::pair{Unary::Kind::Mish, match.mish_argument(id)},
                                  std::pair{Unary::Kind::HardSwish, match.hard_swish_argument(id)},
                                  std::pair{Unary::Kind::Gelu, match.gelu_argument(id)}}) {
      if (x == kAbsent) continue;
      graph.nodes[id].op = Unary{.kind = kind};
      graph.nodes[id].inputs = {x};
    }
  }
  graph.tidy();
}

}  // namespace convserve
