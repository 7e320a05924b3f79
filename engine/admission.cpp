#include "engine/admission.h"

#include <algorithm>

namespace convserve {

namespace {

std::optional<Clock::time_point> expiry_of(const Request& request, const Scheduling& policy) {
  std::chrono::microseconds timeout = policy.queue_timeout;
  const std::chrono::microseconds asked(request.timeout_microseconds);
  const std::chrono::microseconds longest = timeout.count() > 0 ? timeout : std::chrono::years(1);
  if (policy.allows_shorter_timeout && asked.count() > 0 && asked < longest) timeout = asked;
  return timeout.count() > 0 ? std::optional(Clock::now() + timeout) : std::nullopt;
}

int64_t priority_of(const Request& request, const Scheduling& policy) {
  const bool is_a_level = request.priority >= 1 && request.priority <= policy.priority_levels;
  return is_a_level ? request.priority : policy.default_priority;
}

}  // namespace

void QueuePlace::check_not_expired() const {
  if (expiry && Clock::now() >= *expiry)
    fail(Code::Unavailable, "it waited in the queue for longer than its timeout");
}

AdmittedRequest Admission::admit(const std::shared_ptr<Ticket>& ticket) {
  const Request& request = ticket->request();
  if (request.defect) throw Error(*request.defect);
  BoundRequest bound(ticket->model().served, request, limits_.tensor_rank);

  ticket->memory().grow(Use::Messages, request.message_bytes, resources_.buffers->headroom());
  for (const WireTensor& input : request.inputs) ticket->watch(input.stream);
  const bool has_file_to_come = std::ranges::any_of(bound.inputs(), [](const auto& input) {
    return input.streamed_file && input.streamed_file->pipe() != nullptr;
  });
  return {ticket, has_file_to_come ? QueuePlace{} : take_place(*ticket), std::move(bound)};
}

QueuePlace Admission::take_place(Ticket& ticket) {
  const Scheduling& policy = ticket.model().scheduling;
  return {take_slot(ticket), Clock::now(), expiry_of(ticket.request(), policy),
          priority_of(ticket.request(), policy)};
}

// A slot is always dropped before its ticket, which keeps the metrics alive.
std::shared_ptr<void> Admission::take_slot(Ticket& ticket) {
  const int64_t own_limit = ticket.model().scheduling.max_queue_size;
  const bool has_own_limit = own_limit > 0 && own_limit < limits_.waiting_requests;
  const std::scoped_lock lock(mutex_);
  int64_t& waiting = waiting_[ticket.model().name];
  if (waiting >= (has_own_limit ? own_limit : limits_.waiting_requests)) {
    fail(Code::Unavailable, "{} requests are already waiting; try again, or raise {}", waiting,
         has_own_limit ? "max_queue_size in config.pbtxt" : "--max-queue-size");
  }
  ++waiting;
  ModelMetrics& metrics = ticket.timer().metrics();
  metrics.change_queue_depth(1);
  return {&waiting, [this, &metrics](int64_t* count) {
            metrics.change_queue_depth(-1);
            const std::scoped_lock leaving(mutex_);
            --*count;
          }};
}

}  // namespace convserve
