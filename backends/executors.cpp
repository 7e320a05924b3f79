#include "backends/executors.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_scheduler_observer.h>
#include <sched.h>

#include <algorithm>

#include "base/stopwatch.h"

namespace convserve {
namespace {

// Keeps each thread on a node for as long as it works in an arena. It is only advice: the work is
// the same wherever it runs.
class NodeBinding : public tbb::task_scheduler_observer {
 public:
  NodeBinding(tbb::task_arena& arena, const NumaNode& node) : task_scheduler_observer(arena) {
    for (const int processor : node) CPU_SET(processor, &node_);
    sched_getaffinity(0, sizeof anywhere_, &anywhere_);
    observe(true);
  }
  ~NodeBinding() override { observe(false); }

  void on_scheduler_entry(bool /*is_worker*/) override { move_to(node_); }
  void on_scheduler_exit(bool /*is_worker*/) override { move_to(anywhere_); }

 private:
  static void move_to(const cpu_set_t& processors) {
    sched_setaffinity(0, sizeof processors, &processors);
  }

  cpu_set_t node_{};
  cpu_set_t anywhere_{};
};

// A helper that is woken while the other cores are busy for a moment may be put on its leader's.
// The system would leave it there for milliseconds, so it moves itself.
class LeaderAvoidance : public tbb::task_scheduler_observer {
 public:
  explicit LeaderAvoidance(tbb::task_arena& arena) : task_scheduler_observer(arena) {
    observe(true);
  }
  ~LeaderAvoidance() override { observe(false); }

  void note_leader() { leader_.store(sched_getcpu(), std::memory_order_relaxed); }

  void on_scheduler_entry(bool is_worker) override {
    const int leader = leader_.load(std::memory_order_relaxed);
    cpu_set_t allowed;
    if (!is_worker || sched_getcpu() != leader ||
        sched_getaffinity(0, sizeof allowed, &allowed) != 0)
      return;
    cpu_set_t others = allowed;
    CPU_CLR(leader, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0)
      sched_setaffinity(0, sizeof allowed, &allowed);
  }

 private:
  std::atomic<int> leader_ = -1;
};

// The one that the calling thread is on, if the group may use that.
const NumaNode* choose_node(const CoreGroup& group) {
  if (group.nodes.empty()) return nullptr;
  const auto here =
      std::ranges::find_if(group.nodes, [processor = sched_getcpu()](const auto& node) {
        return std::ranges::contains(node, processor);
      });
  return here != group.nodes.end() ? &*here : group.nodes.data();
}

// oneTBB would allow as many threads as there are processors, but --threads may ask for more. It
// starts only those that are used.
void allow_any_number_of_threads() {
  constexpr size_t kMostThreads = 1024;
  [[maybe_unused]] static const auto* const control =
      new tbb::global_control(tbb::global_control::max_allowed_parallelism, kMostThreads);
}

}  // namespace

class Executors::Arena {
 public:
  // Without the policy, helpers would spin for a millisecond after their last work.
  Arena(int threads, const NumaNode* node)
      : arena(threads, 1, tbb::task_arena::priority::normal, tbb::task_arena::leave_policy::fast) {
    if (node != nullptr) binding_.emplace(arena, *node);
  }

  tbb::task_arena arena;
  LeaderAvoidance avoidance{arena};

 private:
  std::optional<NodeBinding> binding_;
};

Executors::Executors(HostThreads threads)
    : threads_(std::move(threads)),
      groups_(group_cores(threads_.count, threads_.nodes, threads_.executors)) {
  allow_any_number_of_threads();
}

Executors::~Executors() = default;

Cores Executors::widest() const {
  const auto group = std::ranges::max_element(groups_, {}, &CoreGroup::threads);
  return {static_cast<size_t>(group - groups_.begin()), group->threads};
}

void Executors::enter(Cores cores, bool keeps_helpers, const std::function<void()>& work) {
  const std::pair key{choose_node(groups_[cores.group]), cores.threads};
  std::unique_lock lock(mutex_);
  std::vector<std::unique_ptr<Arena>>& idle = idle_[key];
  if (idle.empty()) idle.push_back(std::make_unique<Arena>(cores.threads, key.first));
  std::unique_ptr<Arena> taken = std::move(idle.back());
  idle.pop_back();
  lock.unlock();

  std::exception_ptr failure;
  if (threads_.permits) threads_.permits->acquire();
  try {
    std::optional<tbb::task_arena::scoped_parallel_phase> phase;
    taken->avoidance.note_leader();
    if (keeps_helpers && cores.threads > 1) phase.emplace(taken->arena, /*with_fast_leave=*/true);
    taken->arena.execute(work);
  } catch (...) {
    failure = std::current_exception();
  }
  if (threads_.permits) threads_.permits->release();

  lock.lock();
  idle.push_back(std::move(taken));
  if (failure) std::rethrow_exception(failure);
}

void Executors::compute(Cores cores, const std::function<void(Team)>& work, bool keeps_helpers) {
  class Meter {
   public:
    Meter(Executors& executors, int threads) : executors_(executors), threads_(threads) {
      ++executors_.in_use_;
      executors_.threads_in_use_ += threads_;
    }
    ~Meter() {
      executors_.busy_seconds_ += stopwatch_.lap() * threads_ / executors_.threads();
      executors_.threads_in_use_ -= threads_;
      --executors_.in_use_;
    }

   private:
    Executors& executors_;
    int threads_;
    Stopwatch stopwatch_;
  };
  enter(cores, keeps_helpers, [&] {
    const Meter meter(*this, cores.threads);
    work(Team(cores.threads));
  });
}

void Executors::prepare(const std::function<void()>& work) {
  enter(widest(), /*keeps_helpers=*/false, work);
}

}  // namespace convserve
