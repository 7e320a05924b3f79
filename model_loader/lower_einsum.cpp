#include <algorithm>
#include <cctype>
#include <ranges>

#include "base/error.h"
#include "base/text.h"
#include "model_loader/expression.h"
#include "model_loader/lowerings.h"

namespace convserve {
namespace {

// The label of the one axis into which an ellipsis's axes are merged. It sorts before the letters.
constexpr char kEllipsis = '.';

std::string without(std::string labels, std::string_view unwanted) {
  std::erase_if(labels, [&](char label) { return unwanted.contains(label); });
  return labels;
}

std::string shared_by(const std::string& a, const std::string& b) {
  return without(a, without(a, b));
}

struct Equation {
  std::vector<std::string> inputs;
  std::string output;

  Equation(const std::string& given, size_t operands) {
    std::string compact = without(given, " ");
    for (size_t at = compact.find("..."); at != std::string::npos;
         at = compact.find("...", at + 1)) {
      compact.erase(at, 2);
    }
    const size_t arrow = compact.find("->");
    const std::string left = compact.substr(0, arrow);
    inputs = left | std::views::split(',') | std::ranges::to<std::vector<std::string>>();
    inputs.resize(std::max<size_t>(inputs.size(), 1));
    output = arrow != std::string::npos ? compact.substr(arrow + 2) : implied_output(left);
    const auto is_term = [](const std::string& term) {
      return term.size() <= kMaxRank && std::ranges::count(term, kEllipsis) <= 1 &&
             std::ranges::all_of(term,
                                 [](unsigned char c) { return c == kEllipsis || std::isalpha(c); });
    };
    if (!left.contains(kEllipsis)) std::erase(output, kEllipsis);
    const auto is_known = [&](char c) {
      return left.contains(c) && std::ranges::count(output, c) == 1;
    };
    if (inputs.size() != operands || !std::ranges::all_of(inputs, is_term) || !is_term(output) ||
        !std::ranges::all_of(output, is_known) ||
        std::ranges::count(given, '.') != 3 * std::ranges::count(compact, '.')) {
      reject("{} is not an equation for {} inputs", in_quotes(given), operands);
    }
  }

  static std::string implied_output(const std::string& left) {
    std::string labels;
    for (const char c : without(left, ",")) {
      if (c == kEllipsis ? !labels.contains(c) : std::ranges::count(left, c) == 1) labels += c;
    }
    std::ranges::sort(labels);
    return labels;
  }
};

// A tensor with a label for each axis.
struct Factor {
  Expression value;
  std::string labels;

  int64_t axis_of(char label) const { return static_cast<int64_t>(labels.find(label)); }

  // Labels that it lacks become axes of one element.
  Expression arranged_as(const std::string& order) const {
    Index permutation;
    Index added;
    for (int64_t i = 0; i < std::ssize(order); ++i) {
      labels.contains(order[i]) ? permutation.push_back(axis_of(order[i])) : added.push_back(i);
    }
    return (labels.empty() ? value : value.transposed(permutation)).unsqueezed(added);
  }

  void take_diagonals() {
    for (size_t first = 0; first < labels.size();) {
      const size_t second = labels.find(labels[first], first + 1);
      if (second == std::string::npos) {
        ++first;
        continue;
      }
      Index permutation;
      for (size_t i = 0; i < labels.size(); ++i) {
        if (i != first && i != second) permutation.push_back(static_cast<int64_t>(i));
      }
      std::string rest;
      for (const int64_t axis : permutation) rest += labels[axis];
      permutation.append_range(std::array{first, second});
      const Expression square = value.transposed(permutation);
      const Expression side = square.size(-1);
      value = square.reshaped({square.shape(0, -2), side * side})
                  .apply(Slice{}, {0, INT64_MAX, -1, side + 1});
      labels = rest + labels[first];
    }
  }

  void sum_all_but(NodeReader& node, const std::string& wanted) {
    Index axes;
    for (const char label : without(labels, wanted)) axes.push_back(axis_of(label));
    if (axes.empty()) return;
    value = value.apply(Reduce{Reduce::Kind::Sum, false}, {Expression::integers(node, axes)});
    labels = shared_by(labels, wanted);
  }
};

// One axis of each side makes the matrices, and the others are broadcast as a batch. Merging them
// would make a large image harder to split.
Factor product_of(const Factor& a, const Factor& b, const std::string& wanted) {
  const std::string summed = without(shared_by(a.labels, b.labels), wanted);
  const std::string all = without(a.labels + without(b.labels, a.labels), summed);
  if (summed.empty()) return {a.arranged_as(all) * b.arranged_as(all), all};
  const auto last_of = [](const std::string& labels) {
    return labels.empty() ? '*' : labels.back();
  };
  const std::string row(1, last_of(without(a.labels, b.labels)));
  const std::string column(1, last_of(without(b.labels, a.labels)));
  const std::string batch = without(all, row + column);
  const auto matrices = [&](const Factor& factor, const std::string& side) {
    // With no batch axes of its own, a constant is a layer's weights.
    const bool is_matrix = without(factor.labels, side + summed).empty();
    const Expression x = factor.arranged_as((is_matrix ? "" : batch) + side + summed);
    const int64_t first = -std::ssize(summed);
    return first == -1 ? x : x.reshaped({x.shape(0, first), x.shape(first).product()});
  };
  Expression result = matrices(a, row).apply(MatMul{.transpose_b = true}, {matrices(b, column)});
  if (row == "*") result = result.apply(Squeeze{}, {-2});
  if (column == "*") result = result.apply(Squeeze{}, {-1});
  return {result, without(batch + row + column, "*")};
}

// Returns the shape to which the ellipses broadcast, and gives each one that as one axis.
Expression merge_ellipses(NodeReader& node, std::vector<Factor>& factors) {
  const auto bounds = [](const Factor& factor) {
    const int64_t first = factor.axis_of(kEllipsis);
    const int64_t after = std::ssize(factor.labels) - 1 - first;
    return std::pair{first, after > 0 ? -after : INT64_MAX};
  };
  auto with_one =
      std::views::filter(factors, [](const Factor& f) { return f.labels.contains(kEllipsis); });
  const Expression one = Expression::integers(node, {1});
  Expression common = Expression::integers(node, {});
  const auto padded = [&](const Expression& sizes, const Expression& like) {
    const Expression missing = (like.shape() - sizes.shape()).apply(Binary::Kind::Max, 0);
    return one.expanded({missing}).apply(Concat{}, {sizes});
  };
  for (const Factor& factor : with_one) {
    const Expression own = factor.value.shape(bounds(factor).first, bounds(factor).second);
    const Expression so_far = padded(common, own);
    common = so_far.apply(Binary::Kind::Equal, 1).choose(padded(own, common), so_far);
  }
  for (Factor& factor : with_one) {
    const auto [first, end] = bounds(factor);
    const Expression before = factor.value.shape(0, first);
    const Expression after = factor.value.shape(end);
    factor.value =
        factor.value.reshaped({before, padded(factor.value.shape(first, end), common), after})
            .expanded({before, common, after})
            .reshaped({before, common.product(), after});
  }
  return common;
}

ValueId lower_einsum(NodeReader& node) {
  constexpr size_t kMostInputs = 32;
  if (node.inputs().size() > kMostInputs) reject("it has more than {} inputs", kMostInputs);
  const Equation equation(node.string("equation", ""), node.inputs().size());
  std::vector<Factor> factors;
  factors.reserve(equation.inputs.size());
  for (const std::string& labels : equation.inputs) {
    factors.push_back({Expression::input(node, factors.size()), labels});
  }
  const Expression ellipsis = merge_ellipses(node, factors);
  for (Factor& factor : factors) factor.take_diagonals();

  Factor result = factors[0];
  for (size_t i = 1; i < factors.size(); ++i) {
    std::string wanted = equation.output;
    for (const Factor& later : factors | std::views::drop(i + 1)) wanted += later.labels;
    result.sum_all_but(node, wanted + factors[i].labels);
    factors[i].sum_all_but(node, wanted + result.labels);
    result = product_of(result, factors[i], wanted);
  }
  result.sum_all_but(node, equation.output);
  const Expression y = result.arranged_as(equation.output);
  if (!equation.output.contains(kEllipsis)) return y.id();
  const auto at = static_cast<int64_t>(equation.output.find(kEllipsis));
  return y.reshaped({y.shape(0, at), ellipsis, y.shape(at + 1)}).id();
}

}  // namespace

void add_einsum_lowering(Lowerings& table) {
  table["Einsum"] = lower_einsum;
  table.limit({"Einsum"}, "Products that are summed must be floating-point");
}

}  // namespace convserve
