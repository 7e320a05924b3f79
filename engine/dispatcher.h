#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>

#include "base/workers.h"
#include "engine/execution.h"
#include "runtime/devices.h"

namespace convserve {

// The third stage, which is the queue: decides which batch has which devices, a turn at a time.
//
// Requests wait in order of arrival, and of priority within a model. When one's turn comes, those
// behind it may join its batch. The batch is then planned and becomes an Execution, whose run is
// given turns until it ends. Long runs share the devices with short ones between their turns.
//
// One thread does all of this, planning included, so nothing here needs a lock. A lone CPU device
// computes on that thread too, since each thread that calls oneDNN gets an OpenMP team of its own.
class Dispatcher {
 public:
  // `drop_unused_plans` is called when memory is short.
  Dispatcher(const Devices& devices, const Resources& resources,
             std::function<void()> drop_unused_plans)
      : devices_(devices),
        resources_(resources),
        drop_unused_plans_(std::move(drop_unused_plans)) {}

  // Any thread may call these three.
  void submit(PreparedRequest request);
  // Makes it look again at what is waiting, and at what is still wanted.
  void poke();
  // Runs `task` on the dispatcher's thread, and waits for it.
  void call(const std::function<void()>& task);

 private:
  // Each has its own places, so that no run waits for the end of a much longer one.
  enum class Lane : uint8_t { Whole, Short, Long };

  struct Waiting {
    Batch batch;
    // Until it has been planned, it is taken to be whole.
    Lane lane = Lane::Whole;
    // Memory was short; it tries again when a run that was started before this one has ended.
    std::optional<uint64_t> blocked_before;
    int times_blocked = 0;
  };

  struct Active {
    Execution execution;
    Lane lane = Lane::Whole;
    uint64_t serial = 0;
    Run::State state = Run::State::Ready;
    bool is_in_turn = false;
    std::exception_ptr failure;
  };

  void step();
  // It looks again by then.
  void poke_by(Clock::time_point time);
  // Puts them back at the head of the queue.
  void retry(std::vector<Batch> batches);
  // These two return true if the entry is to leave its list.
  bool settle(Active& active);
  bool try_to_start(std::list<Waiting>::iterator waiting);
  // False if it is to wait for more.
  bool form_batch(std::list<Waiting>::iterator waiting, const std::vector<Device*>& devices);
  bool start(Waiting& waiting, const std::vector<Device*>& devices);
  // Runs that are not waiting for a client.
  int count_busy(Lane lane, const Device* device) const;
  bool has_a_place(const Waiting& waiting, const Device* device) const;
  // Of those that are not broken. Throws Unavailable if all are.
  Device* least_busy_device() const;
  void begin_turn(Active& active);

  const Devices& devices_;
  const Resources& resources_;
  std::function<void()> drop_unused_plans_;
  std::list<Waiting> waiting_;
  std::list<Waiting> retries_;
  std::list<Active> active_;
  std::set<Clock::time_point> pokes_due_;
  uint64_t next_serial_ = 0;
  std::atomic<bool> is_poked_ = false;
  const Wake wake_ = [this] { poke(); };
  Workers thread_{1};
};

}  // namespace convserve
