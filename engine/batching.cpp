#include "engine/batching.h"

#include <algorithm>
#include <cstring>

#include "engine/job.h"
#include "sharding/split_schedule.h"

namespace convserve {
namespace {

using Jobs = std::vector<std::shared_ptr<Job>>;

constexpr int64_t kLargestAutomaticBatch = 16;

PlanKey key_for(const Job& job, int64_t samples) {
  PlanKey key;
  for (TensorType type : job.input_types()) {
    type.shape[0] = samples;
    key.push_back({type});
  }
  return key;
}

Tensor samples_of(const Tensor& batch, int64_t first, int64_t count) {
  TensorType type = batch.type();
  const int64_t sample_bytes = type.bytes() / type.shape[0];
  type.shape[0] = count;
  return {type, std::make_shared<const Tensor>(batch), batch.data() + (first * sample_bytes)};
}

// Runs several requests as one. If that fails for any reason, each is tried again alone, so only
// the one at fault gets an error.
class Batch : public Dispatcher::Work {
 public:
  explicit Batch(Jobs members) : members_(std::move(members)) {
    for (const std::shared_ptr<Job>& member : members_) samples_ += member->samples();
  }

  void check_wanted() override {
    if (std::ranges::none_of(members_, &Job::is_wanted)) fail(Code::Cancelled, "no one waits");
  }

  std::vector<TensorType> input_types() const override {
    return types_of(key_for(*members_.front(), samples_));
  }

  std::shared_ptr<const Plan> plan(const std::vector<Device*>& devices) override {
    const PlanCache::Lookup lookup =
        members_.front()->look_up(key_for(*members_.front(), samples_), devices);
    if (!lookup.plan->keeps_samples_apart) reject("its samples are not independent at this size");
    for (const std::shared_ptr<Job>& member : members_) member->count_lookup(lookup.was_cached);
    return lookup.plan;
  }

  std::unique_ptr<Run> start(std::shared_ptr<const Plan> plan) override {
    for (const std::shared_ptr<Job>& member : members_) member->stop_waiting();
    running_ = {};
    const Job::Services& services = members_.front()->services();
    auto buffers = std::make_unique<Claim>(services.buffers);
    RunTensors tensors{.spill_folder = services.spill_folder};
    for (const TensorType& type : plan->inputs) {
      buffers->grow(type.bytes());
      tensors.inputs.emplace_back(joined_input(tensors.inputs.size(), type));
    }
    std::vector<Tensor> outputs;
    for (const TensorType& type : plan->outputs) {
      buffers->grow(type.bytes());
      tensors.outputs.emplace_back(outputs.emplace_back(type));
    }
    std::unique_ptr<Run> run = Run::start(std::move(plan), std::move(tensors));
    buffers_ = std::move(buffers);
    outputs_ = std::move(outputs);
    for (const std::shared_ptr<Job>& member : members_) member->leave_queue();
    return run;
  }

  void after_turn(const Run& run) override { members_.front()->after_turn(run); }

  void finish(std::exception_ptr failure) override {
    buffers_.reset();
    if (failure) {
      for (const std::shared_ptr<Job>& member : members_) member->retry_alone();
      return;
    }
    members_.front()->metrics().record_run(samples_, running_.lap());
    int64_t first = 0;
    for (const std::shared_ptr<Job>& member : members_) {
      const int64_t count = member->samples();
      std::vector<Tensor> results;
      results.reserve(outputs_.size());
      for (const Tensor& output : outputs_) results.push_back(samples_of(output, first, count));
      member->finish_with(results);
      first += count;
    }
  }

 private:
  Tensor joined_input(size_t input, const TensorType& type) const {
    Tensor joined(type);
    std::byte* next = joined.data();
    for (const std::shared_ptr<Job>& member : members_) {
      next = std::ranges::copy(std::as_bytes(std::span(member->input_bytes(input))), next).out;
    }
    return joined;
  }

  Jobs members_;
  int64_t samples_ = 0;
  std::unique_ptr<Claim> buffers_;
  std::vector<Tensor> outputs_;
  Stopwatch running_;
};

// Without a config, a batch is worth its delay only while it stays in cache and is over soon.
// Powers of two keep its plans few, and none of them pushes out another.
std::set<int64_t> automatic_sizes(const Job& first, const std::vector<Device*>& devices) {
  const PlanCache& plans = first.model().plans;
  const std::shared_ptr<const Plan> alone = plans.peek(key_for(first, first.samples()), devices);
  std::set<int64_t> sizes;
  if (!alone || alone->is_split()) return sizes;
  for (int64_t size = 2; size <= kLargestAutomaticBatch; size *= 2) {
    const double growth = static_cast<double>(size) / static_cast<double>(first.samples());
    if (alone->seconds * growth > kLongestStepSeconds ||
        static_cast<double>(alone->shares[0].scratch_offset) * growth >
            static_cast<double>(devices[0]->traits().band_bytes)) {
      break;
    }
    if (!plans.is_full() || plans.peek(key_for(first, size), devices)) sizes.insert(size);
  }
  return sizes;
}

}  // namespace

Dispatcher::Company form_batch(const std::shared_ptr<Job>& first,
                               std::span<const std::shared_ptr<Dispatcher::Work>> behind,
                               const std::vector<Device*>& devices) {
  const Model& model = first->model();
  const Scheduling& policy = model.scheduling;
  if (!first->can_share_a_run() || (behind.empty() && !policy.is_configured)) return {};
  const std::set<int64_t> preferred =
      policy.is_configured ? policy.preferred_batches : automatic_sizes(*first, devices);
  if (preferred.empty() && !policy.is_configured) return {};
  const int64_t most = std::min(model.served.max_batch_size, kLargestCheckedBatch);

  Jobs members = {first};
  int64_t samples = first->samples();
  size_t best = preferred.contains(samples) ? 1 : 0;
  bool is_full = samples >= most;
  const std::vector<TensorType> sample = types_of(key_for(*first, 1));
  for (const std::shared_ptr<Dispatcher::Work>& work : behind) {
    if (is_full) break;
    const auto job = std::dynamic_pointer_cast<Job>(work);
    if (!job || &job->model() != &model || !job->can_share_a_run() ||
        types_of(key_for(*job, 1)) != sample || !job->is_wanted()) {
      continue;
    }
    samples += job->samples();
    is_full = samples >= most;
    if (samples > most) break;
    members.push_back(job);
    if (preferred.contains(samples)) best = members.size();
  }

  if (best > 0 || !policy.is_configured) {
    members.resize(best);
  } else if (const Clock::time_point due = first->arrival() + policy.longest_delay;
             !is_full && Clock::now() < due) {
    return {.wait_until = due};
  }
  if (members.size() < 2) return {};
  return {.joined = {members.begin() + 1, members.end()},
          .batch = std::make_shared<Batch>(members)};
}

}  // namespace convserve
