#include "engine/turn_policy.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "sharding/longest_step.h"

namespace convserve {
namespace {

constexpr double kLongestQuickRun = 0.25;
constexpr double kLongestShortRun = 5;
// Split runs may be paced by their clients, so several in a lane take turns. A whole run that has
// begun is finished before the next in its lane begins, unless there are cores for both.
constexpr int kSplitRunsInALane = 4;
// Later runs may pass one that lacks memory, but not so often that it never gets any.
constexpr int kMostTimesPassed = 4;

size_t lane_for(const TurnPolicy::Needs& needs) {
  const size_t length = needs.seconds <= kLongestQuickRun   ? 0
                        : needs.seconds <= kLongestShortRun ? 1
                                                            : 2;
  return (needs.is_split ? 3 : 0) + length;
}

int sum(const std::vector<int>& numbers) { return std::ranges::fold_left(numbers, 0, std::plus{}); }

int threads_of(const TurnPolicy::Grant& grant) {
  int threads = 0;
  for (const Cores& cores : grant.cores) threads += cores.threads;
  return threads;
}

double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

}  // namespace

struct TurnPolicy::Survey {
  // Those that want a turn, in the order in which they deserve it. Of a run of batches that are
  // alike, it holds only the first.
  std::vector<const Item*> candidates;
  // Runs that have begun and are between turns, by flow, lane and device.
  std::map<std::tuple<const Flow*, size_t, size_t>, int> paused;
  // The earliest batch that has been passed too often.
  const Item* starving = nullptr;
  bool are_all_runs_quick = true;
  // Runs among which the cores are divided.
  int sharers = 0;
  // For each device and group, less what is being saved up for an earlier candidate.
  std::vector<std::vector<int>> free;
};

TurnPolicy::TurnPolicy(const std::vector<Capacity>& devices) {
  for (const Capacity& capacity : devices) devices_.push_back({capacity, capacity.groups});
}

void TurnPolicy::add(Id id, const std::string& model, int64_t priority, Clock::time_point now) {
  std::erase_if(flows_, [&](const auto& entry) {
    return entry.second.items.empty() && models_.is_settled(entry.second.account);
  });
  Flow& flow = flows_[model];
  auto place = flow.items.end();
  while (place != flow.items.begin() && std::prev(place)->priority > priority) --place;
  items_[id] = flow.items.insert(place, {id, &flow, priority, now});
}

void TurnPolicy::remove(Id id) {
  const auto removed = items_.extract(id).mapped();
  give_back_cores(*removed);
  unblock(*removed);
  if (removed->first_turn > 0) {
    for (auto other = items_.begin(); blocked_ > 0 && other != items_.end(); ++other) {
      if (other->second->blocked_by >= removed->first_turn) unblock(*other->second);
    }
  }
  removed->flow->items.erase(removed);
}

void TurnPolicy::set_needs(Id id, std::optional<Needs> needs) {
  Item& changed = item(id);
  changed.lane = needs ? lane_for(*needs) : 0;
  changed.needs = std::move(needs);
}

void TurnPolicy::set_ready(Id id, bool is_ready, Clock::time_point now) {
  Item& changed = item(id);
  if (!std::exchange(changed.is_ready, is_ready)) changed.ready_since = now;
}

void TurnPolicy::block(Id id, bool until_any_ends) {
  Item& blocked = item(id);
  if (!std::exchange(blocked.blocked_by, until_any_ends ? UINT64_MAX : turns_)) ++blocked_;
  ++blocked.times_blocked;
}

void TurnPolicy::unblock(Item& item) {
  if (std::exchange(item.blocked_by, std::nullopt)) --blocked_;
}

void TurnPolicy::unblock_all() {
  for (const auto& [id, each] : items_) unblock(*each);
}

void TurnPolicy::mark_broken(size_t device) { devices_[device].is_broken = true; }

std::vector<TurnPolicy::Id> TurnPolicy::queued_behind(Id id) const {
  std::vector<Id> behind;
  const auto first = items_.at(id);
  for (auto other = std::next(first); other != first->flow->items.end(); ++other) {
    if (other->first_turn == 0) behind.push_back(other->id);
  }
  return behind;
}

void TurnPolicy::accrue(Clock::time_point now) {
  const double seconds = seconds_between(std::exchange(accrued_until_, now), now);
  for (Item* running : in_turn_) {
    const double cost = seconds * running->turn.transform(threads_of).value_or(0);
    running->flow->account.served += cost;
    running->flow->lane_accounts[running->lane].served += cost;
  }
}

double TurnPolicy::begin_turn(const Grant& grant, Clock::time_point now) {
  accrue(now);
  Item& chosen = item(grant.id);
  chosen.turn = grant;
  chosen.last_turn = ++turns_;
  for (const auto& [device, cores] : std::views::zip(grant.devices, grant.cores)) {
    devices_[device].free[cores.group] -= cores.threads;
  }
  if (chosen.first_turn == 0) chosen.first_turn = turns_;
  in_turn_.push_back(&chosen);
  Flow& flow = *chosen.flow;
  flow.threads_in_use += threads_of(grant);
  models_.serve(flow.account);
  flow.lanes.serve(flow.lane_accounts[chosen.lane]);
  return seconds_between(chosen.ready_since, now);
}

void TurnPolicy::end_turn(Id id, Clock::time_point now) {
  accrue(now);
  give_back_cores(item(id));
  item(id).ready_since = now;
}

void TurnPolicy::give_back_cores(Item& item) {
  const std::optional<Grant> grant = std::exchange(item.turn, std::nullopt);
  if (!grant) return;
  for (const auto& [device, cores] : std::views::zip(grant->devices, grant->cores))
    devices_[device].free[cores.group] += cores.threads;
  item.flow->threads_in_use -= threads_of(*grant);
  std::erase(in_turn_, &item);
}

void TurnPolicy::note_memory_needs(const Item& item, Survey& survey) {
  if (item.first_turn > 0) {
    survey.are_all_runs_quick = survey.are_all_runs_quick && item.lane == 0 && item.is_ready;
  } else if (item.times_blocked > kMostTimesPassed && item.is_ready &&
             (survey.starving == nullptr || item.id < survey.starving->id)) {
    survey.starving = &item;
  }
}

TurnPolicy::Survey TurnPolicy::survey() const {
  Survey found;
  for (const auto& [name, flow] : flows_) {
    bool has_one_without_needs = false;
    for (const Item& each : flow.items) {
      note_memory_needs(each, found);
      // A split run takes a whole group when its turn comes, and leaves the cores alone until then.
      if (each.turn || (each.wants_turn() && !each.is_split())) ++found.sharers;
      if (!each.wants_turn()) continue;
      if (each.needs || each.times_blocked > 0 || !std::exchange(has_one_without_needs, true))
        found.candidates.push_back(&each);
      if (each.first_turn == 0 || !each.needs) continue;
      for (const size_t device : each.needs->devices) ++found.paused[{&flow, each.lane, device}];
    }
  }
  std::ranges::sort(found.candidates, {}, [&](const Item* each) {
    const Flow& flow = *each->flow;
    // Of models that are level, the one that is not computing goes first. Of a lane's runs, the one
    // whose last turn is the oldest does.
    return std::tuple{models_.position(flow.account),
                      flow.threads_in_use,
                      flow.account.served,
                      each->priority,
                      flow.lanes.position(flow.lane_accounts[each->lane]),
                      each->last_turn,
                      each->id};
  });
  for (const Device& device : devices_) found.free.push_back(device.free);
  return found;
}

// For the sake of one that starves, no run begins that would keep it waiting. Quick runs go on
// while it must wait for a long one anyway, or for a client.
bool TurnPolicy::is_held_back(const Item& item, const Survey& survey) {
  return item.first_turn == 0 && survey.starving != nullptr && survey.starving != &item &&
         (item.lane != 0 || survey.are_all_runs_quick);
}

bool TurnPolicy::has_a_place(const Item& item, size_t device, const Survey& survey) {
  if (item.first_turn > 0) return true;
  const auto paused = survey.paused.find({item.flow, item.lane, device});
  if (paused == survey.paused.end()) return true;
  const bool outranks_them = std::ranges::none_of(item.flow->items, [&](const Item& other) {
    return other.first_turn > 0 && other.lane == item.lane && other.priority <= item.priority;
  });
  return outranks_them || (item.is_split() && paused->second < kSplitRunsInALane);
}

// A run can give way only between steps, so it gets enough threads to keep those short.
int TurnPolicy::least_threads(const Item& item, size_t device) const {
  const Capacity& capacity = devices_[device].capacity;
  const int widest = std::ranges::max(capacity.groups);
  if (capacity.is_fixed || item.is_split()) return widest;
  const double longest_step = item.needs ? item.needs->longest_step_seconds : 0;
  const double threads = std::ceil(widest * longest_step / kLongestStepSeconds);
  return static_cast<int>(std::clamp<double>(threads, 1, widest));
}

std::optional<size_t> TurnPolicy::idlest_device(const Item& item, const Survey& survey) const {
  const bool are_all_broken = std::ranges::all_of(devices_, &Device::is_broken);
  std::optional<size_t> idlest;
  std::vector<int> paused(devices_.size());
  for (const auto& [key, count] : survey.paused) paused[std::get<2>(key)] += count;
  const auto load = [&](size_t i) { return std::pair{-sum(survey.free[i]), paused[i]}; };
  for (size_t i = 0; i < devices_.size(); ++i) {
    if ((devices_[i].is_broken && !are_all_broken) || !has_a_place(item, i, survey)) continue;
    if (!idlest || load(i) < load(*idlest)) idlest = i;
  }
  return idlest;
}

std::optional<TurnPolicy::Grant> TurnPolicy::place(const Item& item, Survey& survey) const {
  Grant grant{item.id};
  if (item.needs) {
    grant.devices = item.needs->devices;
    if (!has_a_place(item, grant.devices.front(), survey)) return std::nullopt;
  } else if (const std::optional<size_t> idlest = idlest_device(item, survey)) {
    grant.devices = {*idlest};
  } else {
    return std::nullopt;
  }

  int all_threads = 0;
  for (const Device& device : devices_) all_threads += sum(device.capacity.groups);
  const int sharers = std::max(survey.sharers, 1);
  const int even_share = (all_threads + sharers - 1) / sharers;

  bool fits = true;
  for (const size_t device : grant.devices) {
    std::vector<int>& free = survey.free[device];
    const std::vector<int>& sizes = devices_[device].capacity.groups;
    const int least = least_threads(item, device);
    // A group that is smaller than the others counts as enough when all of it is free.
    const size_t group = std::ranges::max(
        std::views::iota(size_t{0}, free.size()), {},
        [&](size_t i) { return std::pair{free[i] >= std::min(least, sizes[i]), free[i]}; });
    fits = fits && free[group] >= std::min(least, sizes[group]);
    grant.cores.push_back({group, std::min(std::max(even_share, least), free[group])});
    // If it has to wait, those after it must not take the cores that it is waiting for.
    free[group] = 0;
  }
  return fits ? std::optional(std::move(grant)) : std::nullopt;
}

std::optional<TurnPolicy::Grant> TurnPolicy::next(Clock::time_point now) {
  const auto has_room = [](const Device& device) { return sum(device.free) > 0; };
  if (items_.size() == in_turn_.size() || std::ranges::none_of(devices_, has_room))
    return std::nullopt;
  accrue(now);
  Survey found = survey();
  for (const Item* candidate : found.candidates) {
    if (is_held_back(*candidate, found)) continue;
    if (std::optional<Grant> grant = place(*candidate, found)) return grant;
  }
  return std::nullopt;
}

}  // namespace convserve
