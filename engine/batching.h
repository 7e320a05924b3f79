#pragma once

#include <span>
#include <vector>

#include "engine/batch.h"

namespace convserve {

// What becomes of a request whose turn has come. With nothing set, it starts alone.
struct BatchDecision {
  // The waiting requests that join it.
  std::vector<const PreparedRequest*> joined;
  // It waits for more until then, and lets others go first.
  std::optional<Clock::time_point> wait_until;
};

// Dynamic batching: which of the requests that wait behind `first` run with it, and when. Unless
// the model's config asks for a delay, no request is ever delayed to form a batch.
BatchDecision decide_batch(const PreparedRequest& first,
                           std::span<const PreparedRequest* const> behind,
                           const std::vector<Device*>& devices);

}  // namespace convserve
