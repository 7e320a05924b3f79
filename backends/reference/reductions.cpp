#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/reference/operators.h"

namespace convserve::reference {
namespace {

Box box_at(const Index& index) {
  Box box;
  for (const int64_t position : index) box.push_back({position, position + 1});
  return box;
}

std::vector<double> values_in(const Reader& x, const Box& box) {
  std::vector<double> values;
  for_each_index(box, [&](const Index& i) { values.push_back(x.real(i)); });
  return values;
}

double sum_of(const std::vector<double>& values) {
  return std::ranges::fold_left(values, 0.0, std::plus{});
}

double sum_of_squares(const std::vector<double>& values, double about) {
  return std::ranges::fold_left(
      values, 0.0, [&](double sum, double x) { return sum + ((x - about) * (x - about)); });
}

// As in PyTorch, a NaN beats every number.
std::vector<double>::const_iterator first_extreme(const std::vector<double>& values, bool largest) {
  const auto nan = std::ranges::find_if(values, [](double value) { return std::isnan(value); });
  if (nan != values.end()) return nan;
  return largest ? std::ranges::max_element(values) : std::ranges::min_element(values);
}

double reduce(const Reduce& op, std::vector<double> values) {
  using enum Reduce::Kind;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (op.kind) {
    case Sum: return sum_of(values);
    case Mean: return sum_of(values) / static_cast<double>(values.size());
    case Max: return values.empty() ? -kInfinity : *first_extreme(values, true);
    case Min: return values.empty() ? kInfinity : *first_extreme(values, false);
    case Prod: return std::ranges::fold_left(values, 1.0, std::multiplies{});
    case L2: return std::sqrt(sum_of_squares(values, 0));
    case ArgMax:
    case ArgMin: {
      if (op.select_last_index) std::ranges::reverse(values);
      const auto best = first_extreme(values, op.kind == ArgMax);
      if (const std::optional<int> mark = op.nan_mark(); mark && std::isnan(*best)) return *mark;
      return static_cast<double>(op.select_last_index ? values.end() - best - 1
                                                      : best - values.begin());
    }
  }
  std::unreachable();
}

// For each set of elements that differ only on `axes`, calls `function` with their values and the
// part of them that lies in the output's region.
template <class Function>
void for_each_group(const Call& call, Interval axes, const Function& function) {
  const Box& region = call.output.view.region;
  Box firsts = region;
  for (int64_t axis = axes.begin; axis < axes.end; ++axis) firsts[axis] = {0, 1};
  for_each_index(firsts, [&](const Index& first) {
    Box group = box_at(first);
    Box wanted = group;
    for (int64_t axis = axes.begin; axis < axes.end; ++axis) {
      group[axis] = {0, call.inputs[0].view.whole[axis]};
      wanted[axis] = region[axis];
    }
    function(values_in(call.inputs[0], group), wanted);
  });
}

template <class ParameterIndex>
void normalize(const Call& call, int64_t first_axis, double epsilon,
               const ParameterIndex& parameter_index) {
  const Interval axes{first_axis, std::ssize(call.output.view.whole)};
  for_each_group(call, axes, [&](const std::vector<double>& values, const Box& wanted) {
    const auto count = static_cast<double>(values.size());
    const double mean = sum_of(values) / count;
    const double deviation = std::sqrt((sum_of_squares(values, mean) / count) + epsilon);
    for_each_index(wanted, [&](const Index& i) {
      const auto parameter = [&](size_t input) {
        return call.has(input) ? call.inputs[input].real(parameter_index(call.inputs[input], i))
                               : 0;
      };
      call.output.set(i,
                      ((call.inputs[0].real(i) - mean) / deviation * parameter(1)) + parameter(2));
    });
  });
}

}  // namespace

void compute(const Reduce& op, const Call& call) {
  const Reader& x = call.inputs[0];
  call.fill([&](const Index& out) {
    const Box read = op.footprint({0, x.view.whole, call.output.view.whole, box_at(out)});
    return reduce(op, values_in(x, read));
  });
}

void compute(const InstanceNorm& op, const Call& call) {
  normalize(call, 2, op.epsilon, [](const Reader&, const Index& i) { return Index{i[1]}; });
}

void compute(const Moments& op, const Call& call) {
  const Reader& x = call.inputs[0];
  const int64_t samples = x.view.whole[0];
  call.fill([&](const Index& out) {
    Box group = whole_box(x.view.whole);
    group[0] = {out[0] % samples, (out[0] % samples) + 1};
    group[1].begin = out[1] / op.group_size * op.group_size;
    group[1].end = group[1].begin + op.group_size;
    const std::vector<double> values = values_in(x, group);
    const auto count = static_cast<double>(values.size());
    const double mean = sum_of(values) / count;
    return out[0] < samples ? mean : sum_of_squares(values, mean) / count;
  });
}

void compute(const LayerNorm& op, const Call& call) {
  normalize(call, op.axis, op.epsilon,
            [](const Reader& parameter, const Index& i) { return parameter.broadcast(i); });
}

void compute(const Softmax& op, const Call& call) {
  for_each_group(call, {op.axis, op.axis + 1},
                 [&](const std::vector<double>& values, const Box& wanted) {
                   const double largest = std::ranges::max(values);
                   double total = 0;
                   for (const double value : values) total += std::exp(value - largest);
                   for_each_index(wanted, [&](const Index& i) {
                     const double logarithm = call.inputs[0].real(i) - largest - std::log(total);
                     call.output.set(i, op.logarithm ? logarithm : std::exp(logarithm));
                   });
                 });
}

}  // namespace convserve::reference
