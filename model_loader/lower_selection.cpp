#include "model_loader/expression.h"
#include "model_loader/lowerings.h"

namespace convserve {
namespace {

using enum Binary::Kind;

ValueId lower_top_k(NodeReader& node) {
  node.ignore({"sorted"});  // Without it any order is right.
  const int64_t axis = node.integer("axis", -1);
  const ValueId count = node.has("k") ? node.add_integers({node.integer("k", 0)}) : node.input(1);
  const ValueId positions =
      node.add(TopK{axis, node.flag("largest", true)}, {node.input(0), count});
  node.add_extra_output(positions);
  return node.add(GatherElements{axis}, {node.input(0), positions});
}

// Where the indices follow from the shapes, as in an assignment to a slice, planning scatters only
// positions, and a Gather moves the elements. It can thus stand anywhere in a model.
template <class Scatter>
ValueId lower_scatter(NodeReader& node, Scatter op) {
  using Rule = ScatterRule;
  op.rule = node.choice<Rule>("reduction", {{"none", Rule::Replace},
                                            {"add", Rule::Add},
                                            {"mul", Rule::Mul},
                                            {"min", Rule::Min},
                                            {"max", Rule::Max}});
  if (op.rule != Rule::Replace || !node.follows_from_shapes(node.input(1))) {
    return node.add(op, node.inputs());
  }
  const auto positions = [](const Expression& x) {
    return x.shape().product().counting().reshaped({x.shape()});
  };
  const Expression x = Expression::input(node, 0);
  const Expression updates = Expression::input(node, 2);
  const Expression later = positions(updates) + x.shape().product().reshaped({});
  const Expression sources = positions(x).apply(op, {Expression::input(node, 1), later});
  return x.flattened().apply(Concat{}, {updates.flattened()}).apply(Gather{}, {sources}).id();
}

ValueId lower_accumulate(NodeReader& node, bool multiplies) {
  return node.add(Accumulate{{}, multiplies, node.flag("exclusive"), node.flag("reverse")},
                  node.inputs());
}

// The input and its axis, for an operator that flattens it if it is given none.
std::pair<Expression, int64_t> input_and_axis(NodeReader& node) {
  const Expression x = Expression::input(node, 0);
  return {node.has("axis") ? x : x.flattened(), node.integer("axis", 0)};
}

ValueId lower_unique(NodeReader& node) {
  const auto [x, axis] = input_and_axis(node);
  using enum Unique::Part;
  for (const Unique::Part part : {Firsts, Groups, Counts}) {
    node.add_extra_output(x.apply(Unique{{}, part, axis, node.flag("sorted", true)}).id());
  }
  return node.add(Gather{axis}, {x.id(), node.extra_outputs().front()});
}

ValueId lower_compress(NodeReader& node) {
  const auto [x, axis] = input_and_axis(node);
  return x.apply(Gather{axis}, {Expression::input(node, 1).apply(NonZero{}).apply(Squeeze{}, {0})})
      .id();
}

// `positions` has one element on that axis, and the result has `count`.
Expression is_at(const Expression& positions, const Expression& count, int64_t axis) {
  return positions.apply(Equal, count.counting().aligned_to(positions, axis));
}

ValueId lower_one_hot(NodeReader& node) {
  const int64_t axis = node.integer("axis", -1);
  const Expression depth = Expression::input(node, 1).cast(DType::Int64).reshaped({});
  Expression positions = Expression::input(node, 0).cast(DType::Int64).unsqueezed({axis});
  if (node.opset() >= 11) positions = positions.apply(Less, 0).choose(positions + depth, positions);
  const Expression values = Expression::input(node, 2);
  return is_at(positions, depth, axis).choose(values.sliced(0, 1, 2), values.sliced(0, 0, 1)).id();
}

ValueId lower_hardmax(NodeReader& node) {
  const Expression given = Expression::input(node, 0);
  const bool is_old = node.opset() < 13;
  const Expression x = is_old ? given.apply(Flatten{node.integer("axis", 1)}) : given;
  const int64_t axis = is_old ? 1 : node.integer("axis", -1);
  const Expression best = x.apply(Reduce{Reduce::Kind::ArgMax}, {axis});
  return is_at(best, x.size(axis), axis).cast(x.dtype()).reshaped({given.shape()}).id();
}

// For each element of x's matrices, how far it lies above the main diagonal.
Expression diagonals_of(const Expression& x) {
  return x.size(-1).counting() - x.size(-2).counting().unsqueezed({1});
}

ValueId lower_trilu(NodeReader& node) {
  const Expression x = Expression::input(node, 0);
  const Term first = node.optional_input(1) != kAbsent ? Term(Expression::input(node, 1)) : Term(0);
  return diagonals_of(x)
      .apply(node.flag("upper", true) ? GreaterOrEqual : LessOrEqual, first)
      .choose(x, 0)
      .id();
}

ValueId lower_eye_like(NodeReader& node) {
  const Expression x = Expression::input(node, 0);
  return diagonals_of(x)
      .apply(Equal, node.integer("k", 0))
      .cast(node.element_type("dtype").value_or(x.dtype()))
      .id();
}

ValueId lower_reverse_sequence(NodeReader& node) {
  const Expression x = Expression::input(node, 0);
  const int64_t time_axis = node.integer("time_axis", 0);
  const Expression steps = x.size(time_axis).counting().aligned_to(x, time_axis);
  const Expression lengths =
      Expression::input(node, 1).aligned_to(x, node.integer("batch_axis", 1));
  const Expression sources = steps.apply(Less, lengths).choose(lengths - steps - 1, steps);
  return x.apply(GatherElements{time_axis}, {sources.expanded({x.shape()})}).id();
}

}  // namespace

void add_selection_lowerings(Lowerings& table) {
  table["TopK"] = lower_top_k;
  table["GatherElements"] = [](NodeReader& node) {
    return node.add(GatherElements{node.integer("axis", 0)}, node.inputs());
  };
  table["NonMaxSuppression"] = [](NodeReader& node) {
    return node.add(NonMaxSuppression{{}, node.flag("center_point_box")}, node.inputs());
  };
  table["NonZero"] = [](NodeReader& node) { return node.add(NonZero{}, node.inputs()); };
  table["GatherND"] = [](NodeReader& node) {
    return node.add(GatherND{{}, node.integer("batch_dims", 0)}, node.inputs());
  };
  table["CumSum"] = std::bind_back(lower_accumulate, false);
  table["CumProd"] = std::bind_back(lower_accumulate, true);
  table["ScatterND"] = [](NodeReader& node) { return lower_scatter(node, ScatterND{}); };
  table["ScatterElements"] = table["Scatter"] = [](NodeReader& node) {
    return lower_scatter(node, ScatterElements{.axis = node.integer("axis", 0)});
  };
  table["Unique"] = lower_unique;
  table["Compress"] = lower_compress;
  table["OneHot"] = lower_one_hot;
  table["Hardmax"] = lower_hardmax;
  table["Trilu"] = lower_trilu;
  table["EyeLike"] = lower_eye_like;
  table["ReverseSequence"] = lower_reverse_sequence;

  table.limit({"TopK"}, "Ties go to the lower index, and NaN is the largest value");
  table.limit({"NonMaxSuppression"}, "In the tail. At most 2^31 pairs of boxes are compared");
  table.limit({"NonZero", "GatherND", "CumSum", "CumProd", "Unique", "Compress"}, kInTheTail);
  table.limit({"Scatter", "ScatterND", "ScatterElements"},
              "In the tail, unless it has no `reduction` and the indices follow from shapes and "
              "constants. It may then have at most 2^24 elements");
}

}  // namespace convserve
