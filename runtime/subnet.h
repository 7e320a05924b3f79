#pragma once

#include "runtime/plan_cache.h"

namespace convserve {

// Layers in a tail, such as a two-stage detector's box head, with plans of their own.
//
// Their first axis is usually a number of boxes, which changes from request to request. If no box's
// result reads another, they run in batches whose sizes are powers of two, so a few plans serve
// every number. Any thread may call it.
class Subnet {
 public:
  // One run of a plan, which is to write the outputs.
  struct Piece {
    PlanCache* plans;
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
  };

  struct Work {
    std::vector<Piece> pieces;
    // Complete once all pieces have run.
    std::vector<Tensor> results;
  };

  using Allocate = std::function<Tensor(const TensorType&)>;

  Subnet(const Graph& graph, size_t plan_cache_size);

  Work divide(const std::vector<Tensor>& inputs, const Allocate& allocate);
  int drop_unused_plans() { return in_batches_.drop_unused() + at_once_.drop_unused(); }
  const Graph& graph() const { return at_once_.graph(); }

 private:
  // Empty unless the samples are independent.
  std::vector<int64_t> batch_sizes(const std::vector<Tensor>& inputs, const Graph& whole) const;

  PlanCache in_batches_;
  PlanCache at_once_;
};

}  // namespace convserve
