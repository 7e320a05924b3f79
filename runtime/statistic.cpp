#include "runtime/statistic.h"

#include <cmath>

#include "sharding/passes.h"

namespace convserve {
namespace {

double combine(Reduce::Kind kind, double a, double b) {
  using enum Reduce::Kind;
  switch (kind) {
    case Max: return b > a || std::isnan(b) ? b : a;
    case Min: return b < a || std::isnan(b) ? b : a;
    case Prod: return a * b;
    case L2: return std::hypot(a, b);
    default: return a + b;
  }
}

}  // namespace

Statistic::Statistic(const Graph& graph, ValueId barrier) : node_(graph.nodes[barrier]) {
  const Shape& input = graph.nodes[node_.inputs[0]].type.shape;
  TensorType kept = partial_type(node_.op, input);
  if (is_any_of<Moments>(node_.op)) kept.shape[0] = input[0];
  kept_ = View::row_major(kept);
  totals_.resize(element_count(kept.shape));
}

// Chan's rule, which does not cancel when the mean is large.
void Statistic::merge_moments(Total& total, const Total& part) {
  const double count = total.count + part.count;
  const double distance = part.value - total.value;
  total.squares += part.squares + (distance * distance * total.count * part.count / count);
  total.value += distance * part.count / count;
  total.count = count;
}

void Statistic::merge(const Box& box, const View& partial, const double* values) {
  const auto* reduce = std::get_if<Reduce>(&node_.op);
  Box results = partial.region;
  if (reduce == nullptr) results[0].end /= 2;
  const double count = static_cast<double>(element_count(extents(box))) /
                       static_cast<double>(element_count(extents(results)));
  Index first = origin(box);
  for (size_t axis = 0; axis < first.size(); ++axis) {
    if (kept_.whole[axis] == 1) first[axis] = 0;
  }
  Total* const totals = &totals_[kept_.offset_of(first)];
  for_each_index(results, [&](const Index& index) {
    Total& total = totals[kept_.offset_of(index)];
    const double* value = values + partial.offset_of(index);
    if (reduce == nullptr) {
      merge_moments(total, {count, *value, value[results[0].end * partial.strides[0]] * count});
      return;
    }
    total.value = total.count > 0 ? combine(reduce->kind, total.value, *value) : *value;
    total.count += count;
  });
}

Tensor Statistic::result() const {
  std::vector<double> values;
  if (const auto* reduce = std::get_if<Reduce>(&node_.op)) {
    for (const Total& total : totals_) {
      values.push_back(total.value / (reduce->kind == Reduce::Kind::Mean ? total.count : 1));
    }
    return Tensor::from_reals(node_.type, values);
  }
  const auto size = static_cast<size_t>(std::get<Moments>(node_.op).group_size);
  values.resize(2 * totals_.size());
  for (size_t first = 0; first < totals_.size(); first += size) {
    Total group;
    for (size_t i = first; i < first + size; ++i) merge_moments(group, totals_[i]);
    std::fill_n(&values[first], size, group.value);
    std::fill_n(&values[totals_.size() + first], size, group.squares / group.count);
  }
  return Tensor::from_reals(node_.type, values);
}

}  // namespace convserve
