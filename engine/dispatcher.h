#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <span>

#include "base/workers.h"
#include "runtime/devices.h"
#include "runtime/run.h"

namespace convserve {

// Decides which run has which devices, a turn at a time. One thread does it all, planning included.
// A lone CPU device computes on that thread too, since each thread that calls oneDNN gets an OpenMP
// team of its own.
class Dispatcher {
 public:
  class Work;

  // What becomes of work whose turn has come. With nothing set, it starts alone.
  struct Company {
    // These leave the queue, and `batch` takes the place of them and of the work.
    std::vector<std::shared_ptr<Work>> joined;
    std::shared_ptr<Work> batch;
    // It waits for more, and lets others pass.
    std::optional<Clock::time_point> wait_until;
  };

  // Every call comes on the dispatcher's thread.
  class Work {
   public:
    virtual ~Work() = default;

    // Throws if it should stop.
    virtual void check_wanted() = 0;
    // When that will begin to throw, if it is still waiting then.
    virtual std::optional<Clock::time_point> expiry() const { return std::nullopt; }
    virtual std::vector<TensorType> input_types() const = 0;
    virtual bool goes_before(const Work& /*waiting*/) const { return false; }
    virtual Company gather(std::span<const std::shared_ptr<Work>> /*behind*/,
                           const std::vector<Device*>& /*devices*/) {
      return {};
    }
    // These two are called again later if they throw DeviceFull.
    virtual std::shared_ptr<const Plan> plan(const std::vector<Device*>& devices) = 0;
    virtual std::unique_ptr<Run> start(std::shared_ptr<const Plan> plan) = 0;
    virtual void after_turn(const Run& run) = 0;
    // Called once, after its run has given back its memory.
    virtual void finish(std::exception_ptr failure) = 0;
  };

  // `drop_unused_plans` is called when memory is short.
  Dispatcher(const Devices& devices, std::function<void()> drop_unused_plans)
      : devices_(devices), drop_unused_plans_(std::move(drop_unused_plans)) {}

  void submit(std::shared_ptr<Work> work);
  // From the dispatcher's thread: puts work back at the head of the queue.
  void resubmit(std::shared_ptr<Work> work);
  // Makes it look again at what is waiting, and at what is still wanted.
  void poke();
  // From the dispatcher's thread: it looks again by then.
  void poke_by(Clock::time_point time);
  // Runs `task` on the dispatcher's thread, and waits for it.
  void call(const std::function<void()>& task);

 private:
  // Each has its own places, so that no run waits for the end of a much longer one.
  enum class Lane : uint8_t { Whole, Short, Long };

  struct Waiting {
    std::shared_ptr<Work> work;
    // Until it has been planned, it is taken to be whole.
    Lane lane = Lane::Whole;
    // Memory was short; it tries again when a run that was started before this one has ended.
    std::optional<uint64_t> blocked_before;
    int times_blocked = 0;
  };

  struct Active {
    std::shared_ptr<Work> work;
    std::unique_ptr<Run> run;
    Lane lane = Lane::Whole;
    uint64_t serial = 0;
    Run::State state = Run::State::Ready;
    bool is_in_turn = false;
    std::exception_ptr failure;
  };

  void step();
  // These two return true if the entry is to leave its list.
  bool settle(Active& active);
  bool try_to_start(std::list<Waiting>::iterator waiting);
  // False if it is to wait for more.
  bool gather(std::list<Waiting>::iterator waiting, const std::vector<Device*>& devices);
  bool start(Waiting& waiting, const std::vector<Device*>& devices);
  // Runs that are not waiting for a client.
  int count_busy(Lane lane, const Device* device) const;
  bool has_a_place(const Waiting& waiting, const Device* device) const;
  // Of those that are not broken. Throws Unavailable if all are.
  Device* least_busy_device() const;
  void begin_turn(Active& active);

  const Devices& devices_;
  std::function<void()> drop_unused_plans_;
  std::list<Waiting> waiting_;
  std::list<Waiting> resubmitted_;
  std::list<Active> active_;
  std::set<Clock::time_point> pokes_due_;
  uint64_t next_serial_ = 0;
  std::atomic<bool> is_poked_ = false;
  const Wake wake_ = [this] { poke(); };
  Workers thread_{1};
};

}  // namespace convserve
