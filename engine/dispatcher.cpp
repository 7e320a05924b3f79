#include "engine/dispatcher.h"

#include <algorithm>
#include <future>

#include "base/log.h"
#include "engine/batching.h"
#include "sharding/split_schedule.h"

namespace convserve {
namespace {

// Whole runs go one or two at a time on each device. Split runs take turns with them and with each
// other, this many in each lane.
constexpr int kMostSplitRuns = 4;
constexpr double kLongestShortRun = 5;

bool goes_before(const PreparedRequest& request, const Batch& waiting) {
  const Model& model = request.ticket->model();
  return model.scheduling.priority_levels > 0 && &waiting.model() == &model &&
         request.place.priority < waiting.first().place.priority;
}

}  // namespace

void Dispatcher::submit(PreparedRequest request) {
  thread_.post([this, request = std::move(request)] mutable {
    const auto place = std::ranges::find_if(
        waiting_, [&](const Waiting& waiting) { return goes_before(request, waiting.batch); });
    waiting_.insert(place, {Batch::of(std::move(request))});
    step();
  });
}

void Dispatcher::retry(std::vector<Batch> batches) {
  for (Batch& batch : batches) retries_.push_back({std::move(batch)});
  if (!retries_.empty()) poke();
}

void Dispatcher::poke_by(Clock::time_point time) {
  if (!pokes_due_.empty() && *pokes_due_.begin() <= time) return;
  pokes_due_.insert(time);
  thread_.post_at(time, [this, time] {
    pokes_due_.erase(time);
    step();
  });
}

void Dispatcher::poke() {
  if (is_poked_.exchange(true)) return;
  thread_.post([this] {
    is_poked_ = false;
    step();
  });
}

void Dispatcher::call(const std::function<void()>& task) {
  std::packaged_task<void()> packaged(task);
  std::future<void> done = packaged.get_future();
  thread_.post(std::move(packaged));
  done.get();
}

void Dispatcher::step() {
  for (auto active = active_.begin(); active != active_.end();) {
    active = !active->is_in_turn && settle(*active) ? active_.erase(active) : std::next(active);
  }
  waiting_.splice(waiting_.begin(), retries_);
  for (auto waiting = waiting_.begin(); waiting != waiting_.end();) {
    waiting = try_to_start(waiting) ? waiting_.erase(waiting) : std::next(waiting);
  }
  for (Active& active : active_) {
    if (!active.is_in_turn && active.state == Run::State::Ready) begin_turn(active);
  }
}

bool Dispatcher::settle(Active& active) {
  try {
    if (active.failure) std::rethrow_exception(active.failure);
    active.execution.check_wanted();
    active.state = active.execution.run().poll(wake_);
    if (active.state != Run::State::Done) return false;
  } catch (...) {
    active.failure = std::current_exception();
  }
  for (Waiting& waiting : waiting_) {
    if (active.serial < waiting.blocked_before) waiting.blocked_before.reset();
  }
  retry(std::move(active.execution).finish(active.failure));
  return true;
}

int Dispatcher::count_busy(Lane lane, const Device* device) const {
  return static_cast<int>(std::ranges::count_if(active_, [&](const Active& active) {
    const Plan& plan = active.execution.run().plan();
    return active.state == Run::State::Ready && active.lane == lane &&
           std::ranges::contains(plan.shares, device, &DeviceShare::device);
  }));
}

Device* Dispatcher::least_busy_device() const {
  return std::ranges::min(devices_.usable(), {}, [&](const Device* device) {
    return std::pair{count_busy(Lane::Whole, device),
                     count_busy(Lane::Short, device) + count_busy(Lane::Long, device)};
  });
}

// Later split runs may pass one that lacks memory, but not so often that it never gets any.
bool Dispatcher::has_a_place(const Waiting& waiting, const Device* device) const {
  if (waiting.lane == Lane::Whole) return true;
  const auto first = std::ranges::find_if(waiting_, [&](const Waiting& other) {
    return &other == &waiting || other.times_blocked > kMostSplitRuns;
  });
  return &*first == &waiting && count_busy(waiting.lane, device) < kMostSplitRuns;
}

bool Dispatcher::start(Waiting& waiting, const std::vector<Device*>& devices) {
  std::shared_ptr<const Plan> plan;
  for (bool has_made_room = false; has_a_place(waiting, devices.front()); has_made_room = true) {
    try {
      if (!plan) plan = Execution::plan(waiting.batch, devices, resources_);
      if (plan->is_split())
        waiting.lane = plan->seconds > kLongestShortRun ? Lane::Long : Lane::Short;
      if (!has_a_place(waiting, devices.front())) break;
      Active active{Execution(waiting.batch, plan, resources_), waiting.lane, next_serial_++};
      if (!settle(active)) active_.push_back(std::move(active));
      return true;
    } catch (const Error& error) {
      if (error.code() != Code::DeviceFull || (has_made_room && active_.empty())) throw;
    }
    if (has_made_room) {
      waiting.blocked_before = next_serial_;
      ++waiting.times_blocked;
      break;
    }
    drop_unused_plans_();
  }
  return false;
}

bool Dispatcher::form_batch(std::list<Waiting>::iterator waiting,
                            const std::vector<Device*>& devices) {
  Batch& batch = waiting->batch;
  if (!batch.is_lone()) return true;
  std::vector<const PreparedRequest*> behind;
  for (auto other = std::next(waiting); other != waiting_.end(); ++other) {
    if (other->batch.is_lone()) behind.push_back(&other->batch.first());
  }
  const BatchDecision decision = decide_batch(batch.first(), behind, devices);
  if (decision.wait_until) {
    poke_by(*decision.wait_until);
    return false;
  }
  auto other = std::next(waiting);
  for (const PreparedRequest* request : decision.joined) {
    while (&other->batch.first() != request) ++other;
    batch.members.push_back(std::move(other->batch.members.front()));
    other = waiting_.erase(other);
  }
  return true;
}

bool Dispatcher::try_to_start(std::list<Waiting>::iterator waiting) {
  try {
    const Batch& batch = waiting->batch;
    batch.check_wanted();
    if (const auto& expiry = batch.first().place.expiry; expiry && batch.is_lone())
      poke_by(*expiry);
    Device* const idlest = least_busy_device();
    const bool is_full = count_busy(Lane::Whole, idlest) >= idlest->traits().runs_at_once;
    if (waiting->blocked_before || is_full) return false;
    const std::vector<Device*> devices =
        devices_.shards(types_of(batch.plan_key())) ? devices_.usable() : std::vector{idlest};
    return has_a_place(*waiting, devices.front()) && form_batch(waiting, devices) &&
           start(*waiting, devices);
  } catch (...) {
    retry(std::move(waiting->batch).fail(std::current_exception()));
    return true;
  }
}

void Dispatcher::begin_turn(Active& active) {
  active.is_in_turn = true;
  try {
    active.execution.run().advance(kLongestStepSeconds);
  } catch (...) {
    active.failure = std::current_exception();
  }
  const std::vector<Device*> devices = active.execution.run().plan().devices();
  for (Device* device : devices) {
    if (const auto warning = device->stream().take_warning()) {
      log_warning(text("{}: {}", device->name(), *warning));
    }
  }
  notify_all(devices, [this, &active](const std::exception_ptr& failure) {
    thread_.post([this, &active, failure] {
      active.is_in_turn = false;
      if (!active.failure) active.failure = failure;
      active.execution.report_progress();
      step();
    });
  });
}

}  // namespace convserve
