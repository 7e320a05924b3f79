#include "model_loader/shape_arithmetic.h"

namespace convserve {

ValueId length_of_axis(NodeReader& node, ValueId x, int64_t axis) {
  return node.add(Gather{}, {node.add(ShapeOf{}, {x}), node.add_integers({axis})});
}

ValueId product_of(NodeReader& node, ValueId list) {
  return node.add(Reduce{Reduce::Kind::Prod}, {list});
}

ValueId element_count_of(NodeReader& node, ValueId x) {
  return node.add(Reduce{Reduce::Kind::Prod, false}, {node.add(ShapeOf{}, {x})});
}

ValueId counting_up_to(NodeReader& node, ValueId count) {
  return node.add(Range{}, {node.add_integers({0}), count, node.add_integers({1})});
}

ValueId aligned_to_axis(NodeReader& node, ValueId a, ValueId b, int64_t axis) {
  using enum Binary::Kind;
  const ValueId b_shape = node.add(ShapeOf{}, {b});
  const ValueId from_axis = node.add(ShapeOf{}, {node.add(ShapeOf{.start = axis}, {a})});
  const ValueId missing = node.add(Binary{Sub}, {from_axis, node.add(ShapeOf{}, {b_shape})});
  const ValueId count = node.add(Binary{Max}, {missing, node.add_integers({0})});
  const ValueId ones = node.add(Expand{}, {node.add_integers({1}), count});
  return node.add(Reshape{}, {b, node.add(Concat{}, {b_shape, ones})});
}

}  // namespace convserve
