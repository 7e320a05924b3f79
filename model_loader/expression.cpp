#include "model_loader/expression.h"

namespace convserve {

ValueId Expression::as_list(const Term& term) const {
  const auto* value = std::get_if<Expression>(&term);
  return value != nullptr ? value->id_ : node_->add_integers({std::get<int64_t>(term)});
}

ValueId Expression::as_operand(const Term& term) const {
  if (const auto* value = std::get_if<Expression>(&term)) return value->id_;
  const TensorType type{dtype(), {}};
  const auto* integer = std::get_if<int64_t>(&term);
  return node_->add_constant(integer != nullptr
                                 ? Tensor::from_integers(type, {*integer})
                                 : Tensor::from_reals(type, {std::get<double>(term)}));
}

ValueId Expression::joined(const std::vector<Term>& parts) const {
  std::vector<ValueId> lists;
  lists.reserve(parts.size());
  for (const Term& part : parts) lists.push_back(as_list(part));
  if (lists.empty()) return node_->add_integers({});
  return lists.size() == 1 ? lists[0] : node_->add(Concat{}, std::move(lists));
}

Expression Expression::apply(Op op, const std::vector<Term>& others) const {
  std::vector<ValueId> inputs = {id_};
  for (const Term& other : others) inputs.push_back(as_list(other));
  return {*node_, node_->add(std::move(op), std::move(inputs))};
}

Expression Expression::apply(Op op) const { return apply(std::move(op), {}); }

Expression Expression::apply(Unary::Kind kind) const { return apply(Unary{kind}); }

Expression Expression::apply(Binary::Kind kind, const Term& right) const {
  return {*node_, node_->add(Binary{kind}, {id_, as_operand(right)})};
}

Expression Expression::operator+(const Term& right) const {
  return apply(Binary::Kind::Add, right);
}
Expression Expression::operator-(const Term& right) const {
  return apply(Binary::Kind::Sub, right);
}
Expression Expression::operator*(const Term& right) const {
  return apply(Binary::Kind::Mul, right);
}
Expression Expression::operator/(const Term& right) const {
  return apply(Binary::Kind::Div, right);
}

Expression Expression::choose(const Term& if_so, const Term& otherwise) const {
  const auto& typed =
      std::get<Expression>(std::holds_alternative<Expression>(if_so) ? if_so : otherwise);
  return {*node_, node_->add(Where{}, {id_, typed.as_operand(if_so), typed.as_operand(otherwise)})};
}

Expression Expression::cast(DType to) const { return dtype() == to ? *this : apply(Cast{to}); }

Expression Expression::shape(int64_t start, int64_t end) const {
  return apply(ShapeOf{start, end});
}
Expression Expression::size(int64_t axis) const { return shape().apply(Gather{}, {axis}); }
Expression Expression::rank() const { return shape().shape(); }
Expression Expression::product() const { return apply(Reduce{Reduce::Kind::Prod}); }

Expression Expression::counting() const { return integers(*node_, {0}).apply(Range{}, {*this, 1}); }

Expression Expression::reshaped(const std::vector<Term>& parts) const {
  return {*node_, node_->add(Reshape{.allow_zero = true}, {id_, joined(parts)})};
}

Expression Expression::expanded(const std::vector<Term>& parts) const {
  return {*node_, node_->add(Expand{}, {id_, joined(parts)})};
}

Expression Expression::flattened() const { return reshaped({-1}); }

Expression Expression::transposed(std::vector<int64_t> permutation) const {
  return apply(Transpose{std::move(permutation)});
}

Expression Expression::unsqueezed(const std::vector<int64_t>& axes) const {
  return axes.empty() ? *this : apply(Unsqueeze{}, {integers(*node_, axes)});
}

Expression Expression::sliced(const Term& axis, const Term& begin, const Term& end) const {
  return apply(Slice{}, {begin, end, axis});
}

Expression Expression::aligned_to(const Expression& other, int64_t axis) const {
  const Expression missing = (other.shape(axis).shape() - rank()).apply(Binary::Kind::Max, 0);
  return reshaped({shape(), integers(*node_, {1}).expanded({missing})});
}

}  // namespace convserve
