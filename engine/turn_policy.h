#pragma once

#include <array>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/executors.h"
#include "base/workers.h"
#include "engine/fair_shares.h"

namespace convserve {

// Decides whose turn is next, and on which cores. It knows batches only by number, and has no
// threads and no clock of its own, so tests can give it any machine and any load:
//
//   policy.add(id, "resnet", priority, now);
//   while (auto grant = policy.next(now)) policy.begin_turn(*grant, now);
//   policy.end_turn(id, later);
//
// Models that have work get equal shares of the cores' time. Within a model, priority comes first,
// then runs of very different lengths get equal shares, and those of like length go in order of
// arrival. The cores are divided evenly among the runs that want them: a lone run gets a whole
// group, and under load each gets as few threads as keep its steps short.
class TurnPolicy {
 public:
  using Id = uint64_t;

  // A device, as what it can do at once.
  struct Capacity {
    // The threads in each group. A GPU has a group of one for each turn that may be under way.
    std::vector<int> groups;
    // Whether a turn takes a whole group.
    bool is_fixed = false;
  };

  // What is known of a batch once it has a plan.
  struct Needs {
    std::vector<size_t> devices;
    bool is_split = false;
    // Estimates, for the widest executor.
    double seconds = 0;
    double longest_step_seconds = 0;
  };

  struct Grant {
    Id id;
    // For a batch without needs, one device that has room.
    std::vector<size_t> devices;
    // On each of those.
    std::vector<Cores> cores;
  };

  explicit TurnPolicy(const std::vector<Capacity>& devices);

  // It is ready, and has no needs yet. A lower priority goes first.
  void add(Id id, const std::string& model, int64_t priority, Clock::time_point now);
  void remove(Id id);
  // Only before its first turn.
  void set_needs(Id id, std::optional<Needs> needs);
  void set_ready(Id id, bool is_ready, Clock::time_point now);
  // It found no memory. It is passed over until a run that is under way now has ended, or
  // with `until_any_ends`, a later one.
  void block(Id id, bool until_any_ends = false);
  void unblock_all();
  bool has_blocked() const { return blocked_ > 0; }
  // New batches avoid it, unless all are broken.
  void mark_broken(size_t device);

  // None if nothing can begin now. It takes no cores until begin_turn().
  std::optional<Grant> next(Clock::time_point now);
  // Returns the seconds for which it had been ready.
  double begin_turn(const Grant& grant, Clock::time_point now);
  // It is ready again.
  void end_turn(Id id, Clock::time_point now);

  // The same model's batches that have not begun and would go after it, in order.
  std::vector<Id> queued_behind(Id id) const;

 private:
  // Split and whole runs, each quick, short or long.
  static constexpr size_t kLanes = 6;

  struct Flow;

  struct Item {
    Id id;
    Flow* flow;
    int64_t priority;
    Clock::time_point ready_since;
    std::optional<Needs> needs;
    size_t lane = 0;
    bool is_ready = true;
    // These count turns, of all items. Zero until it has had one.
    uint64_t first_turn = 0;
    uint64_t last_turn = 0;
    std::optional<Grant> turn;
    // It waits for the end of a run whose first turn is no later than this.
    std::optional<uint64_t> blocked_by;
    int times_blocked = 0;

    bool is_split() const { return needs && needs->is_split; }
    bool wants_turn() const { return is_ready && !turn && !blocked_by; }
  };

  // One model's batches.
  struct Flow {
    // By priority, and then by arrival.
    std::list<Item> items;
    FairShares::Account account;
    int threads_in_use = 0;
    FairShares lanes;
    std::array<FairShares::Account, kLanes> lane_accounts;
  };

  struct Device {
    Capacity capacity;
    std::vector<int> free;
    bool is_broken = false;
  };

  // What next() finds out in one look at all the items.
  struct Survey;

  Item& item(Id id) const { return *items_.at(id); }
  // Charges the turns that are under way for the time up to now.
  void accrue(Clock::time_point now);
  void give_back_cores(Item& item);
  void unblock(Item& item);
  Survey survey() const;
  static void note_memory_needs(const Item& item, Survey& survey);
  static bool is_held_back(const Item& item, const Survey& survey);
  static bool has_a_place(const Item& item, size_t device, const Survey& survey);
  int least_threads(const Item& item, size_t device) const;
  std::optional<size_t> idlest_device(const Item& item, const Survey& survey) const;
  std::optional<Grant> place(const Item& item, Survey& survey) const;

  std::vector<Device> devices_;
  std::map<std::string, Flow> flows_;
  std::unordered_map<Id, std::list<Item>::iterator> items_;
  std::vector<Item*> in_turn_;
  FairShares models_;
  Clock::time_point accrued_until_;
  uint64_t turns_ = 0;
  int blocked_ = 0;
};

}  // namespace convserve
