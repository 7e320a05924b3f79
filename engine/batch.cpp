#include "engine/batch.h"

#include <algorithm>

namespace convserve {

Batch Batch::of(PreparedRequest request) {
  Batch batch;
  batch.members.push_back(std::move(request));
  return batch;
}

int64_t Batch::samples() const {
  int64_t count = 0;
  for (const PreparedRequest& member : members) count += member.samples;
  return count;
}

PlanKey Batch::plan_key() const {
  return is_lone() ? bound_inputs(first().inputs) : key_for_samples(first(), samples());
}

void Batch::check_wanted() const {
  if (std::none_of(members.begin() + 1, members.end(), std::mem_fn(&PreparedRequest::is_wanted)))
    first().check_wanted();
}

void Batch::release_results() const {
  for (const PreparedRequest& member : members) {
    if (member.subnet) continue;
    member.ticket->memory().release(Use::Results);
    member.ticket->memory().release(Use::Encoders);
  }
}

std::vector<Batch> Batch::fail(const std::exception_ptr& failure) {
  if (is_lone()) {
    first().ticket->run(nullptr, "", [&] { std::rethrow_exception(failure); });
    return {};
  }
  release_results();
  std::vector<Batch> retries;
  for (PreparedRequest& member : members) {
    member.must_run_alone = true;
    retries.push_back(of(std::move(member)));
  }
  return retries;
}

PlanKey key_for_samples(const PreparedRequest& request, int64_t samples) {
  PlanKey key;
  for (const PreparedInput& input : request.inputs)
    key.emplace_back(input.type).type.shape[0] = samples;
  return key;
}

}  // namespace convserve
