#include "base/error.h"
#include "model_loader/expression.h"
#include "model_loader/lowerings.h"

namespace convserve {
namespace {

using enum Binary::Kind;

Pool read_pool(NodeReader& node, Pool::Kind kind) {
  Pool op{kind, read_window(node), node.flag("ceil_mode"), node.flag("count_include_pad")};
  if (op.window.kernel.empty()) reject("kernel_shape is missing");
  op.window.complete(op.window.rank());
  return op;
}

ValueId lower_max_pool(NodeReader& node) {
  const Pool op = read_pool(node, Pool::Kind::Max);
  node.add_extra_output(
      node.add(MaxPoolIndices{{}, op, node.flag("storage_order")}, {node.input(0)}));
  return node.add(op, {node.input(0)});
}

ValueId lower_lp_pool(NodeReader& node, const std::function<Expression(const Expression&)>& sum) {
  const int64_t order = node.integer("p", 2);
  if (order < 1) reject("p must be positive, but is {}", order);
  const Expression powers = Expression::input(node, 0).apply(Unary::Kind::Abs).apply(Pow, order);
  return sum(powers).apply(Pow, 1 / static_cast<double>(order)).id();
}

Expression sum_windows(NodeReader& node, const Expression& x) {
  Pool op = read_pool(node, Pool::Kind::Average);
  if (op.ceil_mode) fail(Code::Unimplemented, "ceil_mode is not supported");
  op.count_include_pad = true;
  return x.apply(op) * element_count(op.window.kernel);
}

// With `output_shape`, the indices count within that shape, as those of the MaxPool did.
ValueId lower_max_unpool(NodeReader& node) {
  const Window window = read_pool(node, Pool::Kind::Max).window;
  const auto list = [&](const Shape& values) { return Expression::integers(node, values); };
  const Expression x = Expression::input(node, 0);
  const Expression sides = (x.shape(2) - 1) * list(window.strides) + list(window.kernel) -
                           list(window.pads_before) - list(window.pads_after);
  const Expression shape = node.optional_input(2) != kAbsent
                               ? Expression::input(node, 2)
                               : x.shape(0, 2).apply(Concat{}, {sides});
  const Expression zeros = list({0}).cast(x.dtype()).expanded({shape.product()});
  return zeros.apply(ScatterElements{}, {Expression::input(node, 1).flattened(), x.flattened()})
      .reshaped({shape})
      .id();
}

// A ConvTranspose whose filters each put one of a block's elements in its place.
ValueId lower_col2im(NodeReader& node) {
  Window window = read_window(node);
  const auto list = [&](const Shape& values, int64_t fallback) {
    return Expression::integers(node, values.empty() ? Shape{fallback} : values);
  };
  const Expression x = Expression::input(node, 0);
  const Expression sides = Expression::input(node, 1);
  const Expression block = Expression::input(node, 2);
  const Expression before =
      list(std::exchange(window.pads_before, {}), 0).expanded({sides.shape()});
  const Expression padded = sides + before + list(std::exchange(window.pads_after, {}), 0);
  const Expression counts =
      (padded - (block - 1) * list(window.dilations, 1) - 1) / list(window.strides, 1) + 1;
  const Expression taps = block.product();
  const Expression filters = taps.counting()
                                 .unsqueezed({1})
                                 .apply(Equal, taps.counting())
                                 .cast(x.dtype())
                                 .reshaped({taps, 1, block});
  const Expression channels = x.size(1) / taps;
  const Expression sums =
      x.reshaped({x.size(0) * channels, taps, counts}).apply(ConvTranspose{window}, {filters});
  const Expression none = list({0, 0}, 0);
  const Expression pads = none.apply(Concat{}, {before * -1, none, sides + before - sums.shape(2)});
  return sums.apply(Pad{}, {pads}).reshaped({x.size(0), channels, sides}).id();
}

}  // namespace

void add_pooling_lowerings(Lowerings& table) {
  table["MaxPool"] = lower_max_pool;
  table["AveragePool"] = [](NodeReader& node) {
    return node.add(read_pool(node, Pool::Kind::Average), {node.input(0)});
  };
  table["LpPool"] = [](NodeReader& node) {
    return lower_lp_pool(node, [&](const Expression& x) { return sum_windows(node, x); });
  };
  table["GlobalLpPool"] = [](NodeReader& node) {
    return lower_lp_pool(node, [](const Expression& x) {
      return x.apply(Reduce{Reduce::Kind::Sum, true, Reduce::DefaultAxes::Spatial});
    });
  };
  table["MaxUnpool"] = lower_max_unpool;
  table["Col2Im"] = lower_col2im;

  table.limit({"AveragePool"}, "1 to 3 spatial axes");
  table.limit({"MaxPool"}, "1 to 3 spatial axes. Its indices are made in the tail");
  table.limit({"LpPool"}, "1 to 3 spatial axes; no `ceil_mode`");
  table.limit({"MaxUnpool"}, kInTheTail);
  table.limit({"Col2Im"}, "1 to 3 spatial axes. A NaN or an infinity spreads over its block");
}

}  // namespace convserve
