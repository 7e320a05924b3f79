#pragma once

#include <variant>

#include "model_loader/node_reader.h"

namespace convserve {

struct Term;

// A value of the graph that is being built, for lowerings that take many nodes. Each call adds
// nodes, as in `(x * 2 + 1).transposed({1, 0})`.
//
// Ranks and sizes are not known while loading, so they are values too, which planning folds away. A
// size is a list of one integer.
class Expression {
 public:
  Expression(NodeReader& node, ValueId id) : node_(&node), id_(id) {}

  static Expression input(NodeReader& node, size_t i) { return {node, node.input(i)}; }
  static Expression integers(NodeReader& node, const std::vector<int64_t>& values) {
    return {node, node.add_integers(values)};
  }

  ValueId id() const { return id_; }
  DType dtype() const { return node_->dtype_of(id_); }

  // With this as the first input. A number among the others becomes a list of one integer.
  Expression apply(Op op, const std::vector<Term>& others) const;
  Expression apply(Op op) const;
  Expression apply(Unary::Kind kind) const;
  // Here a number takes this value's type.
  Expression apply(Binary::Kind kind, const Term& right) const;
  Expression operator+(const Term& right) const;
  Expression operator-(const Term& right) const;
  Expression operator*(const Term& right) const;
  Expression operator/(const Term& right) const;
  // For a condition. A number takes the type of the other choice.
  Expression choose(const Term& if_so, const Term& otherwise) const;
  Expression cast(DType to) const;

  Expression shape(int64_t start = 0, int64_t end = INT64_MAX) const;
  Expression size(int64_t axis) const;
  Expression rank() const;
  // Of a list.
  Expression product() const;
  // 0, 1, ... up to this one integer.
  Expression counting() const;

  // The parts are lists of sizes, which are joined.
  Expression reshaped(const std::vector<Term>& parts) const;
  Expression expanded(const std::vector<Term>& parts) const;
  Expression flattened() const;
  Expression transposed(std::vector<int64_t> permutation) const;
  Expression unsqueezed(const std::vector<int64_t>& axes) const;
  Expression sliced(const Term& axis, const Term& begin, const Term& end) const;
  // Reshaped so that its first axis broadcasts against that axis of `other`.
  Expression aligned_to(const Expression& other, int64_t axis) const;

 private:
  ValueId as_list(const Term& term) const;
  ValueId as_operand(const Term& term) const;
  ValueId joined(const std::vector<Term>& parts) const;

  NodeReader* node_;
  ValueId id_;
};

// A value or a number.
struct Term : std::variant<Expression, int64_t, double> {
  using variant::variant;
};

}  // namespace convserve
