#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/reference/operators.h"

namespace convserve::reference {
namespace {

// The first `count` positions, once they are sorted by their keys.
template <class Key>
Index best_positions(const std::vector<Key>& keys, int64_t count, bool largest) {
  Index positions(keys.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::partial_sort(positions, positions.begin() + count, [&](int64_t a, int64_t b) {
    return keys[a] == keys[b] ? a < b : (keys[a] > keys[b]) == largest;
  });
  return positions;
}

}  // namespace

void compute(const TopK& op, const Call& call) {
  const Reader& x = call.inputs[0];
  const Interval ranks = call.output.view.region[op.axis];
  Box lines = call.output.view.region;
  lines[op.axis] = {0, 1};
  const auto rank_by = [&](const auto& key_of) {
    for_each_index(lines, [&](Index index) {
      std::vector<decltype(key_of(index))> keys;
      for (; index[op.axis] < x.view.whole[op.axis]; ++index[op.axis])
        keys.push_back(key_of(index));
      const Index best = best_positions(keys, ranks.end, op.largest);
      for (index[op.axis] = ranks.begin; index[op.axis] < ranks.end; ++index[op.axis]) {
        call.output.set(index, best[index[op.axis]]);
      }
    });
  };
  if (is_floating(x.view.dtype)) {
    rank_by([&](const Index& index) {
      const double value = x.real(index);
      return std::pair{std::isnan(value), std::isnan(value) ? 0 : value};
    });
  } else {
    rank_by([&](const Index& index) { return x.integer(index); });
  }
}

void compute(const GatherElements& op, const Call& call) {
  const Reader& x = call.inputs[0];
  Index from;
  call.fill([&](const Index& out) {
    from = out;
    from[op.axis] = normalize_index(call.inputs[1].integer(out), x.view.whole[op.axis]);
    return x.at(from);
  });
}

}  // namespace convserve::reference
