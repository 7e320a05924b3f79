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
                                  std::pair{Unary::Kind::Gelu, match.gelu_argument(id)}}) {
      if (x == kAbsent) continue;
      graph.nodes[id].op = Unary{.kind = kind};
      graph.nodes[id].inputs = {x};
    }
  }
  graph.tidy();
}

}  // namespace convserve
