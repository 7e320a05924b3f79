#pragma once

#include <map>
#include <mutex>

#include "engine/bound_request.h"
#include "engine/ticket.h"

namespace convserve {

// A request's right to wait for a device, and the terms on which it waits.
struct QueuePlace {
  // Counts against the limit on waiting requests until it is dropped.
  std::shared_ptr<void> slot;
  Clock::time_point arrival;
  std::optional<Clock::time_point> expiry;
  // Lower goes first.
  int64_t priority = 0;

  // Throws Unavailable if it has waited for too long.
  void check_not_expired() const;
};

struct AdmittedRequest {
  std::shared_ptr<Ticket> ticket;
  // It has no slot yet if a file is still to come.
  QueuePlace place;
  BoundRequest bound;
};

// The first stage: decides at once, on the transport's thread, whether a request is taken.
//
// It matches the request to the model, claims memory for its message, and gives it
// a place in its model's queue. It decodes nothing and never waits. Any thread may call it.
class Admission {
 public:
  struct Limits {
    // For each model.
    int64_t waiting_requests;
    size_t tensor_rank;
  };

  Admission(const Resources& resources, const Limits& limits)
      : resources_(resources), limits_(limits) {}

  // These throw the reason for a refusal. The second is for a request whose file has begun to come.
  AdmittedRequest admit(const std::shared_ptr<Ticket>& ticket);
  QueuePlace take_place(Ticket& ticket);

 private:
  std::shared_ptr<void> take_slot(Ticket& ticket);

  const Resources& resources_;
  const Limits limits_;
  std::mutex mutex_;
  // By model.
  std::map<std::string, int64_t> waiting_;
};

}  // namespace convserve
