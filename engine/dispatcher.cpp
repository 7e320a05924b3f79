#include "engine/dispatcher.h"

#include <algorithm>
#include <ranges>

#include "engine/batching.h"

namespace convserve {
namespace {

using namespace std::chrono_literals;

std::vector<TurnPolicy::Capacity> capacities_of(const Devices& devices) {
  std::vector<TurnPolicy::Capacity> capacities;
  for (Device* device : devices.all()) {
    TurnPolicy::Capacity& capacity = capacities.emplace_back();
    const Executors* executors = device->executors();
    capacity.is_fixed = executors == nullptr || executors->are_fixed();
    if (executors == nullptr) {
      capacity.groups.assign(device->traits().runs_at_once, 1);
    } else {
      for (const CoreGroup& group : executors->groups()) capacity.groups.push_back(group.threads);
    }
  }
  return capacities;
}

bool is_broken(Device* device) { return device->stream().is_broken(); }

bool has_code(const std::exception_ptr& failure, Code code) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error.code() == code;
  } catch (...) {
    return false;
  }
}

}  // namespace

class Dispatcher::Step {
 public:
  explicit Step(Dispatcher& dispatcher) : lock_(dispatcher.mutex_) {}
  Step(Dispatcher& dispatcher, std::try_to_lock_t tag) : lock_(dispatcher.mutex_, tag) {}

  bool has_lock() const { return lock_.owns_lock(); }
  void drop_later(std::map<Id, Entry>::node_type entry) { dropped_.push_back(std::move(entry)); }

 private:
  std::vector<std::map<Id, Entry>::node_type> dropped_;
  std::unique_lock<std::mutex> lock_;
};

Dispatcher::Dispatcher(const Devices& devices, const Resources& resources,
                       std::function<void()> drop_unused_plans)
    : devices_(devices),
      resources_(resources),
      drop_unused_plans_(std::move(drop_unused_plans)),
      policy_(capacities_of(devices)) {}

// A transport's thread never waits for the lock, whose holder may be waiting for a GPU's memory.
void Dispatcher::submit(PreparedRequest request) {
  {
    const std::scoped_lock lock(arrivals_mutex_);
    arrivals_.push_back(std::move(request));
  }
  Step step(*this, std::try_to_lock);
  if (step.has_lock()) {
    decide(step);
  } else {
    thread_.post([this] {
      Step later(*this);
      decide(later);
    });
  }
}

void Dispatcher::submit_and_lead(PreparedRequest request) {
  const Clock::time_point end = Clock::now() + 200ms;
  Id own = 0;
  std::optional<Turn> turn;
  {
    Step step(*this);
    own = next_id_;
    add(Batch::of(std::move(request)));
    turn = decide(step, /*keeps_one=*/true);
  }
  while (turn && turn->entry->id == own && Clock::now() < end) turn = take_turn(*turn);
  if (turn) leaders_.post([this, turn] { take_turns(turn); });
}

void Dispatcher::poke() {
  if (is_poked_.exchange(true)) return;
  thread_.post([this] {
    is_poked_ = false;
    Step step(*this);
    sweep(step);
  });
}

std::shared_ptr<void> Dispatcher::expect_other_use() {
  const std::scoped_lock lock(mutex_);
  ++users_;
  ++users_so_far_;
  return {this, [](Dispatcher* dispatcher) {
            Step step(*dispatcher);
            --dispatcher->users_;
            dispatcher->policy_.unblock_all();
            dispatcher->decide(step);
          }};
}

void Dispatcher::poke_by(Clock::time_point time) {
  if (!pokes_due_.empty() && *pokes_due_.begin() <= time) return;
  pokes_due_.insert(time);
  thread_.post_at(time, [this, time] {
    Step step(*this);
    pokes_due_.erase(time);
    sweep(step);
  });
}

Wake Dispatcher::wake_for(const Entry& entry) {
  return [this, is_woken = entry.is_woken] {
    *is_woken = true;
    poke();
  };
}

void Dispatcher::add(Batch batch) {
  const Id id = next_id_++;
  const std::string model = batch.model().name;
  const QueuePlace& place = batch.first().place;
  policy_.add(id, model, place.priority, Clock::now());
  if (place.expiry) poke_by(*place.expiry);
  if (batch.model().scheduling.is_configured) {
    for (auto& [other_id, other] : entries_) {
      if (other.wait == Wait::News && other.model == model) set_wait(other, Wait::Nothing);
    }
  }
  // It may have been cancelled just before it came.
  if (!batch.first().is_wanted()) poke();
  entries_.emplace(id, Entry{id, model, std::move(batch)});
}

void Dispatcher::erase(Entry& entry, Step& step) {
  policy_.remove(entry.id);
  if (entry.execution) --users_;
  entry.plan.reset();
  step.drop_later(entries_.extract(entry.id));
}

void Dispatcher::fail(Entry& entry, const std::exception_ptr& failure, Step& step) {
  for (Batch& retry : entry.batch.fail(failure)) add(std::move(retry));
  erase(entry, step);
}

void Dispatcher::set_wait(Entry& entry, Wait wait) {
  entry.wait = wait;
  policy_.set_ready(entry.id, wait == Wait::Nothing, Clock::now());
}

void Dispatcher::set_plan(Entry& entry, std::shared_ptr<const Plan> plan) {
  std::optional<TurnPolicy::Needs> needs;
  if (plan) {
    needs = {{}, plan->is_split(), plan->seconds, plan->longest_step_seconds};
    for (const Device* device : plan->devices())
      needs->devices.push_back(std::ranges::find(devices_.all(), device) - devices_.all().begin());
  }
  policy_.set_needs(entry.id, std::move(needs));
  entry.plan = std::move(plan);
}

void Dispatcher::sweep(Step& step) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = (next++)->second;
    if (entry.wait == Wait::Loan) continue;
    try {
      entry.execution ? entry.execution->check_wanted() : entry.batch.check_wanted();
    } catch (...) {
      if (entry.execution) {
        set_wait(entry, Wait::Loan);
        leaders_.post(
            [this, turn = Turn{&entry, {}, std::current_exception()}] { take_turns(turn); });
      } else {
        fail(entry, std::current_exception(), step);
      }
      continue;
    }
    if (entry.wait == Wait::News || (entry.wait == Wait::Client && entry.is_woken->exchange(false)))
      set_wait(entry, Wait::Nothing);
    if (entry.execution || !entry.batch.is_lone()) continue;
    if (const auto& expiry = entry.batch.first().place.expiry) poke_by(*expiry);
  }
  decide(step);
}

std::optional<Dispatcher::Turn> Dispatcher::decide(Step& step, bool keeps_one) {
  std::vector<PreparedRequest> arrived;
  {
    const std::scoped_lock lock(arrivals_mutex_);
    arrived.swap(arrivals_);
  }
  for (PreparedRequest& request : arrived) add(Batch::of(std::move(request)));

  std::optional<Turn> kept;
  for (;;) {
    if (policy_.has_blocked() && !is_memory_in_use()) policy_.unblock_all();
    const std::optional<TurnPolicy::Grant> grant = policy_.next(Clock::now());
    if (!grant) return kept;
    Entry& entry = entries_.at(grant->id);
    try {
      if (!entry.execution && !advance(entry, *grant, step)) continue;
    } catch (...) {
      recover(entry, std::current_exception(), /*had_rivals=*/false, step);
      continue;
    }
    const double waited = policy_.begin_turn(*grant, Clock::now());
    if (entry.execution) entry.execution->metrics().record_turn_wait(waited);
    entry.wait = Wait::Loan;
    const Turn turn{&entry, grant->cores.front()};
    if (keeps_one && !kept) {
      kept = turn;
    } else {
      leaders_.post([this, turn] { take_turns(turn); });
    }
  }
}

bool Dispatcher::advance(Entry& entry, const TurnPolicy::Grant& grant, Step& step) {
  entry.batch.check_wanted();
  const std::vector<Device*> usable = devices_.usable();
  for (const size_t index : grant.devices) {
    if (!is_broken(devices_.all()[index])) continue;
    policy_.mark_broken(index);
    set_plan(entry, nullptr);
    return false;
  }
  std::vector<Device*> devices = {devices_.all()[grant.devices.front()]};
  if (devices_.shards(types_of(entry.batch.plan_key()))) devices = usable;
  // More may have come while a planned request waited for its turn.
  const size_t members = entry.batch.members.size();
  if (!form_batch(entry, devices, step)) return false;
  if (entry.plan && entry.batch.members.size() == members) return start(entry);
  set_plan(entry, Execution::cached_plan(entry.batch, devices));
  if (!entry.plan) plan(entry, devices);
  return false;
}

bool Dispatcher::form_batch(Entry& entry, const std::vector<Device*>& devices, Step& step) {
  if (!entry.batch.is_lone() || !entry.batch.model().merges_requests) return true;
  std::vector<const PreparedRequest*> behind;
  std::map<const PreparedRequest*, Entry*> holders;
  for (const Id id : policy_.queued_behind(entry.id)) {
    Entry& other = entries_.at(id);
    if (other.wait == Wait::Loan || !other.batch.is_lone()) continue;
    holders[behind.emplace_back(&other.batch.first())] = &other;
  }
  const BatchDecision decision = decide_batch(entry.batch.first(), behind, devices);
  if (decision.wait_until) {
    set_wait(entry, Wait::News);
    poke_by(*decision.wait_until);
    return false;
  }
  for (const PreparedRequest* request : decision.joined) {
    Entry& other = *holders.at(request);
    entry.batch.members.push_back(std::move(other.batch.members.front()));
    erase(other, step);
  }
  return true;
}

void Dispatcher::plan(Entry& entry, const std::vector<Device*>& devices) {
  if (is_planning_alone_ ||
      (entry.has_made_room ? !planning_.empty() : planning_.contains(entry.model))) {
    set_wait(entry, Wait::Planner);
    return;
  }
  if (entry.has_made_room) make_room(entry);
  is_planning_alone_ = entry.has_made_room;
  planning_.insert(entry.model);
  set_wait(entry, Wait::Loan);
  planners_.post([this, &entry, devices, users_ended = users_so_far_ - users_] {
    std::shared_ptr<const Plan> plan;
    std::exception_ptr failure;
    try {
      plan = Execution::plan(entry.batch, devices, resources_);
    } catch (...) {
      failure = std::current_exception();
    }
    Step step(*this);
    planning_.erase(entry.model);
    is_planning_alone_ = false;
    for (auto& [id, other] : entries_) {
      if (other.wait == Wait::Planner) set_wait(other, Wait::Nothing);
    }
    set_wait(entry, Wait::Nothing);
    if (plan) entry.has_made_room = false;
    set_plan(entry, std::move(plan));
    if (failure) recover(entry, failure, /*had_rivals=*/users_so_far_ > users_ended, step);
    sweep(step);
  });
}

bool Dispatcher::start(Entry& entry) {
  if (Execution::awaits_client(entry.batch, *entry.plan, resources_, wake_for(entry))) {
    set_plan(entry, nullptr);
    set_wait(entry, Wait::Client);
    return false;
  }
  try {
    entry.execution.emplace(entry.batch, entry.plan, resources_);
    entry.plan.reset();
    ++users_;
    ++users_so_far_;
    return true;
  } catch (const Error& error) {
    if (error.code() != Code::Unavailable || !can_wait_for_buffers(entry)) throw;
  }
  set_plan(entry, nullptr);
  set_wait(entry, Wait::News);
  poke_by(Clock::now() + 10ms);
  return false;
}

// Runs and their results will end, and replies should. Other waiting requests' buffers would not.
bool Dispatcher::can_wait_for_buffers(Entry& entry) {
  constexpr auto kPatience = 5s;
  if (!entry.batch.is_lone() || std::ranges::any_of(devices_.all(), is_broken)) return false;
  const ByteBudget& buffers = *resources_.buffers;
  const bool has_work_under_way =
      users_ > 0 || buffers.used(Use::Results) + buffers.used(Use::Encoders) > 0;
  if (has_work_under_way || !entry.stuck_since) entry.stuck_since = Clock::now();
  return has_work_under_way ||
         (buffers.used(Use::Replies) > 0 && Clock::now() < *entry.stuck_since + kPatience);
}

void Dispatcher::make_room(const Entry& entry) {
  for (auto& [id, other] : entries_) {
    if (id != entry.id && other.plan) set_plan(other, nullptr);
  }
  drop_unused_plans_();
}

// `had_rivals` says that others held memory during the attempt, though they may have ended since.
void Dispatcher::recover(Entry& entry, const std::exception_ptr& failure, bool had_rivals,
                         Step& step) {
  if (!has_code(failure, Code::DeviceFull)) {
    fail(entry, failure, step);
    return;
  }
  if (!std::exchange(entry.has_made_room, true)) {
    make_room(entry);
    return;
  }
  entry.has_made_room = false;
  set_plan(entry, nullptr);
  if (is_memory_in_use()) {
    policy_.block(entry.id, /*until_any_ends=*/!planning_.empty());
  } else if (!had_rivals) {
    fail(entry, failure, step);
  }
}

// It goes on with whatever is next for as long as there is something, which spares a hand-over.
void Dispatcher::take_turns(std::optional<Turn> turn) {
  while (turn) turn = take_turn(*turn);
}

std::optional<Dispatcher::Turn> Dispatcher::take_turn(const Turn& turn) {
  Entry& entry = *turn.entry;
  std::vector<Batch> retries;
  Run::State state = Run::State::Done;
  if (entry.execution) {
    std::exception_ptr failure = turn.failure;
    try {
      if (!failure) state = entry.execution->take_turn(turn.cores, wake_for(entry));
    } catch (...) {
      failure = std::current_exception();
    }
    // A GPU is free before the reply leaves, so that a lone client's next request stays on it.
    if (state == Run::State::Done && devices_.all().front()->executors() == nullptr) {
      const Step step(*this);
      policy_.end_turn(entry.id, Clock::now());
      set_wait(entry, Wait::Loan);
    }
    if (state == Run::State::Done) retries = std::move(*entry.execution).finish(failure);
  }

  Step step(*this);
  policy_.end_turn(entry.id, Clock::now());
  const bool must_wait = state == Run::State::Waiting && !entry.is_woken->exchange(false);
  set_wait(entry, must_wait ? Wait::Client : Wait::Nothing);
  if (state == Run::State::Done) erase(entry, step);
  for (Batch& retry : retries) add(std::move(retry));
  return decide(step, /*keeps_one=*/true);
}

}  // namespace convserve
