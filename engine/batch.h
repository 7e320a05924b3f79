#pragma once

#include <vector>

#include "engine/preparation.h"

namespace convserve {

// Requests for one model that run as one. Each request enters the queue as a batch of one, and most
// stay so. Several are joined only if their inputs are in memory and have one shape for each
// sample.
struct Batch {
  std::vector<PreparedRequest> members;

  static Batch of(PreparedRequest request);

  const PreparedRequest& first() const { return members.front(); }
  bool is_lone() const { return members.size() == 1; }
  Model& model() const { return first().ticket->model(); }
  PlanCache& plans() const { return first().subnet ? *first().subnet->plans : model().plans; }
  int64_t samples() const;
  PlanKey plan_key() const;

  // Throws if none of its requests is wanted any longer.
  void check_wanted() const;
  // Gives back what its requests claimed for a run, which they will claim again for the next.
  void release_results() const;
  // A lone request gets the error. Several are given back, each to be tried alone, so that only the
  // one at fault gets an error.
  std::vector<Batch> fail(const std::exception_ptr& failure);
};

// The key for a request's inputs, if they had this many samples.
PlanKey key_for_samples(const PreparedRequest& request, int64_t samples);

}  // namespace convserve
