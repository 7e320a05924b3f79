#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/ops/host.h"

namespace convserve {
namespace {

// For each position on the axis, its place among the distinct slices, from the least up.
template <class Key>
Index ranks_of(const std::vector<Key>& keys, const Shape& shape, size_t axis) {
  const int64_t length = shape[axis];
  const int64_t inner = element_count({shape.begin() + std::ptrdiff_t(axis) + 1, shape.end()});
  const auto is_less = [&](int64_t a, int64_t b) {
    for (int64_t i = 0; i * length < std::ssize(keys); ++i) {
      const int64_t first = (i / inner * length * inner) + (i % inner);
      const Key& left = keys[first + (a * inner)];
      const Key& right = keys[first + (b * inner)];
      if (left != right) return left < right;
    }
    return false;
  };
  Index order(length);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, is_less);
  Index ranks(length);
  for (int64_t i = 1; i < length; ++i) {
    ranks[order[i]] = ranks[order[i - 1]] + (is_less(order[i - 1], order[i]) ? 1 : 0);
  }
  return ranks;
}

Index ranks_of(const Tensor& x, size_t axis) {
  if (!is_floating(x.dtype())) return ranks_of(x.integers(), x.shape(), axis);
  std::vector<std::pair<bool, double>> keys;
  for (const double value : x.reals()) {
    keys.emplace_back(std::isnan(value), std::isnan(value) ? 0 : value);
  }
  return ranks_of(keys, x.shape(), axis);
}

}  // namespace

TensorType Unique::resolve(const Arguments& inputs) {
  const size_t along = normalize_axis(axis, inputs.shape(0).size());
  result = allocate_result({DType::Int64, {inputs.shape(0)[along]}});
  Index groups = ranks_of(inputs.value(0), along);
  if (!is_sorted) {
    Index numbers(groups.size(), -1);
    int64_t count = 0;
    for (int64_t& group : groups) {
      if (numbers[group] < 0) numbers[group] = count++;
      group = numbers[group];
    }
  }
  Index values(groups.empty() ? 0 : std::ranges::max(groups) + 1);
  for (int64_t i = std::ssize(groups); i-- > 0;) {
    values[groups[i]] = part == Part::Counts ? values[groups[i]] + 1 : i;
  }
  if (part == Part::Groups) values = std::move(groups);
  result = Tensor::from_integers({DType::Int64, {std::ssize(values)}}, values);
  return result.type();
}

}  // namespace convserve
