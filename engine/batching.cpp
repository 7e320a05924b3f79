#include "engine/batching.h"

#include <algorithm>

#include "backends/executors.h"
#include "sharding/longest_step.h"

namespace convserve {

namespace {

constexpr int64_t kLargestAutomaticBatch = 16;

bool can_share_a_run(const PreparedRequest& request) {
  const Ticket& ticket = *request.ticket;
  return ticket.model().merges_requests && !request.must_run_alone && !ticket.request().transfer &&
         request.samples > 0 && request.fit.excerpt.keeps_sizes() &&
         std::ranges::all_of(request.inputs, [&](const PreparedInput& input) {
           return input.value && !input.type.shape.empty() &&
                  input.type.shape[0] == request.samples;
         });
}

bool can_join(const PreparedRequest& request, const PreparedRequest& first) {
  return &request.ticket->model() == &first.ticket->model() && can_share_a_run(request) &&
         types_of(key_for_samples(request, 1)) == types_of(key_for_samples(first, 1)) &&
         request.fit.excerpt == first.fit.excerpt && request.is_wanted();
}

// Without a config, a batch is worth its delay only while it stays in cache and is over soon.
// Powers of two keep its plans few, and none of them pushes out another.
std::set<int64_t> automatic_sizes(const PreparedRequest& first,
                                  const std::vector<Device*>& devices) {
  const PlanCache& plans = first.ticket->model().plans;
  const std::shared_ptr<const Plan> alone =
      plans.peek(key_for_samples(first, first.samples), devices, first.fit.excerpt);
  std::set<int64_t> sizes;
  if (!alone || alone->is_split()) return sizes;
  for (int64_t size = 2; size <= kLargestAutomaticBatch; size *= 2) {
    const double growth = static_cast<double>(size) / static_cast<double>(first.samples);
    if (alone->seconds * growth > kLongestStepSeconds ||
        static_cast<double>(alone->shares[0].scratch_offset) * growth >
            static_cast<double>(devices[0]->traits().band_bytes)) {
      break;
    }
    if (!plans.is_full() || plans.peek(key_for_samples(first, size), devices, first.fit.excerpt))
      sizes.insert(size);
  }
  return sizes;
}

// A batch takes no more than its part of the queue, or it would leave other executors idle.
size_t most_automatic_requests(size_t waiting, Device& device) {
  const Executors* executors = device.executors();
  const size_t count = executors == nullptr ? 1 : executors->most_at_once();
  return (waiting + count - 1) / count;
}

}  // namespace

BatchDecision decide_batch(const PreparedRequest& first,
                           std::span<const PreparedRequest* const> behind,
                           const std::vector<Device*>& devices) {
  const Model& model = first.ticket->model();
  const Scheduling& policy = model.scheduling;
  const size_t most_requests =
      policy.is_configured ? SIZE_MAX : most_automatic_requests(behind.size() + 1, *devices[0]);
  if (!can_share_a_run(first) || most_requests == 1) return {};
  const std::set<int64_t> preferred =
      policy.is_configured ? policy.preferred_batches : automatic_sizes(first, devices);
  if (preferred.empty() && !policy.is_configured) return {};
  const int64_t most = std::min(model.served.max_batch_size, kLargestCheckedBatch);

  BatchDecision decision;
  int64_t samples = first.samples;
  // How many join it at the largest preferred size.
  std::optional<size_t> best;
  if (preferred.contains(samples)) best = 0;
  for (const PreparedRequest* request : behind) {
    if (samples >= most || decision.joined.size() + 1 == most_requests) break;
    if (!can_join(*request, first)) continue;
    samples += request->samples;
    if (samples > most) break;
    decision.joined.push_back(request);
    if (preferred.contains(samples)) best = decision.joined.size();
  }

  if (best || !policy.is_configured) {
    decision.joined.resize(best.value_or(0));
  } else if (const Clock::time_point due = first.place.arrival + policy.longest_delay;
             samples < most && Clock::now() < due) {
    return {.wait_until = due};
  }
  return decision;
}

}  // namespace convserve
