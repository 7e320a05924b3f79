#pragma once

#include <vector>

#include "graph/graph.h"
#include "graph/layout.h"

namespace convserve {

// Puts a barrier's result together from those of the boxes of its input, in double precision.
class Statistic {
 public:
  // The graph must outlive it.
  Statistic(const Graph& graph, ValueId barrier);

  // `partial` is what partial_op() gave for `box`.
  void merge(const Box& box, const View& partial, const double* values);
  Tensor result() const;

 private:
  struct Total {
    double count = 0;
    // The reduction so far, or for Moments the mean.
    double value = 0;
    // For Moments: the sum of squared distances from the mean.
    double squares = 0;
  };

  static void merge_moments(Total& total, const Total& part);

  const Node& node_;
  // The input's shape, with 1 on each axis that is reduced.
  View kept_;
  std::vector<Total> totals_;
};

}  // namespace convserve
