
#include "model_loader/lowerings.h"
#include "model_loader/shape_arithmetic.h"

namespace convserve {
namespace {

ValueId lower_top_k(NodeReader& node) {
  node.ignore({"sorted"});  // Without it any order is right.
  const int64_t axis = node.integer("axis", -1);
  const ValueId count = node.has("k") ? node.add_integers({node.integer("k", 0)}) : node.input(1);
  const ValueId positions =
      node.add(TopK{axis, node.flag("largest", true)}, {node.input(0), count});
  node.add_extra_output(positions);
  return node.add(GatherElements{axis}, {node.input(0), positions});
}

// The host scatters only positions, and a Gather moves the elements. An assignment to a slice,
// whose indices follow from the shapes, can thus stand anywhere in a model.
ValueId lower_scatter(NodeReader& node, const Op& scatter) {
  node.choice<bool>("reduction", {{"none", true}});
  const auto flat = [&](ValueId x) { return node.add(Reshape{}, {x, node.add_integers({-1})}); };
  const auto positions = [&](ValueId x) {
    const ValueId shape = node.add(ShapeOf{}, {x});
    return node.add(Reshape{.allow_zero = true},
                    {counting_up_to(node, product_of(node, shape)), shape});
  };
  const ValueId x = node.input(0);
  const ValueId updates = node.input(2);
  const ValueId later =
      node.add(Binary{Binary::Kind::Add}, {positions(updates), element_count_of(node, x)});
  const ValueId sources = node.add(scatter, {positions(x), node.input(1), later});
  return node.add(Gather{}, {node.add(Concat{}, {flat(x), flat(updates)}), sources});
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
  table["CumSum"] = [](NodeReader& node) {
    return node.add(CumSum{{}, node.flag("exclusive"), node.flag("reverse")}, node.inputs());
  };
  table["ScatterND"] = [](NodeReader& node) { return lower_scatter(node, ScatterND{}); };
  table["ScatterElements"] = [](NodeReader& node) {
    return lower_scatter(node, ScatterElements{{}, node.integer("axis", 0)});
  };

  table.limit({"TopK"}, "Ties go to the lower index, and NaN is the largest value");
  table.limit({"NonMaxSuppression"}, "In the tail. At most 2^31 pairs of boxes are compared");
  table.limit({"NonZero", "GatherND", "CumSum"},
              "In the tail, unless it reads only shapes and constants");
  table.limit({"ScatterND", "ScatterElements"},
              "No `reduction`; at most 2^24 elements. In the tail, unless the indices follow from "
              "shapes and constants");
}

}  // namespace convserve
