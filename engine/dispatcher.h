#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "base/workers.h"
#include "engine/execution.h"
#include "engine/turn_policy.h"
#include "runtime/devices.h"

namespace convserve {

// The third stage, which is the queue: carries out the TurnPolicy's decisions.
//
// When a request's turn comes, those behind it may join its batch. A batch whose shape has no plan
// is lent to a planner thread, and other batches go on meanwhile. A planned batch becomes an
// Execution, which is lent to an executor's thread for one turn at a time until it ends.
//
// It never plans, computes or replies while it holds its lock. Whichever thread brings news takes
// the next decisions, so a lone request goes straight from its transport to an executor.
class Dispatcher {
 public:
  // `drop_unused_plans` is called when memory is short.
  Dispatcher(const Devices& devices, const Resources& resources,
             std::function<void()> drop_unused_plans);

  // Any thread may call these. The second never waits, and makes it look again at what is waiting
  // and at what is still wanted.
  void submit(PreparedRequest request);
  void poke();
  // As submit(), but the caller takes the request's turns for as long as they follow one another,
  // up to a fifth of a second. That spares waking two threads.
  void submit_and_lead(PreparedRequest request);
  // Says that something else uses device memory until the result goes, so that a batch which finds
  // none waits for that and is not refused.
  std::shared_ptr<void> expect_other_use();

 private:
  using Id = TurnPolicy::Id;

  // What an entry waits for, other than cores or device memory, which are the policy's to track.
  enum class Wait : uint8_t {
    Nothing,
    // More requests to join it, or room in the buffers. It looks again at every poke.
    News,
    // The end of some other planning.
    Planner,
    Client,
    // The end of its planning or of its turn. Another thread has it, and no one else may touch it.
    Loan,
  };

  struct Entry {
    Id id;
    std::string model;
    // These two are empty once it has an execution.
    Batch batch;
    std::shared_ptr<const Plan> plan;
    std::optional<Execution> execution;
    Wait wait = Wait::Nothing;
    // The client has sent or read something.
    std::shared_ptr<std::atomic<bool>> is_woken = std::make_shared<std::atomic<bool>>();
    // It found the device full, and tries again with no other plans or planners in its way.
    bool has_made_room = false;
    // Since then, only replies that their clients have not read have kept it from starting.
    std::optional<Clock::time_point> stuck_since;
  };

  struct Turn {
    Entry* entry;
    Cores cores;
    // If it is set, the turn only ends the execution, and needs no cores.
    std::exception_ptr failure;
  };

  // Holds the lock. What it is given is done after that, since dropping a request sends its reply.
  class Step;

  void add(Batch batch);
  void erase(Entry& entry, Step& step);
  void fail(Entry& entry, const std::exception_ptr& failure, Step& step);
  void set_wait(Entry& entry, Wait wait);
  void set_plan(Entry& entry, std::shared_ptr<const Plan> plan);
  Wake wake_for(const Entry& entry);
  void poke_by(Clock::time_point time);

  // Drops what is no longer wanted, and readies what has had news.
  void sweep(Step& step);
  // Starts all that can start. With `keeps_one`, it returns a turn for the caller to take.
  std::optional<Turn> decide(Step& step, bool keeps_one = false);
  // Takes an entry one stage towards its first turn. True if it can have that now.
  bool advance(Entry& entry, const TurnPolicy::Grant& grant, Step& step);
  // False if it is to wait for more.
  bool form_batch(Entry& entry, const std::vector<Device*>& devices, Step& step);
  void plan(Entry& entry, const std::vector<Device*>& devices);
  bool start(Entry& entry);
  bool can_wait_for_buffers(Entry& entry);
  void recover(Entry& entry, const std::exception_ptr& failure, bool had_rivals, Step& step);
  void make_room(const Entry& entry);
  bool is_memory_in_use() const { return users_ > 0 || !planning_.empty(); }
  void take_turns(std::optional<Turn> turn);
  // Returns the next that is due.
  std::optional<Turn> take_turn(const Turn& turn);

  const Devices& devices_;
  const Resources& resources_;
  const std::function<void()> drop_unused_plans_;

  std::mutex arrivals_mutex_;
  std::vector<PreparedRequest> arrivals_;
  std::atomic<bool> is_poked_ = false;

  std::mutex mutex_;
  TurnPolicy policy_;
  std::map<Id, Entry> entries_;
  Id next_id_ = 0;
  // Each model has at most one planner.
  std::set<std::string> planning_;
  bool is_planning_alone_ = false;
  // Executions and other users of device memory: how many there are, and how many there have been.
  int users_ = 0;
  uint64_t users_so_far_ = 0;
  std::set<Clock::time_point> pokes_due_;

  // For pokes and timers.
  Workers thread_{1};
  Workers planners_{Workers::kAsManyAsNeeded};
  // Each leads an executor, or waits for a GPU.
  Workers leaders_{Workers::kAsManyAsNeeded};
};

}  // namespace convserve
