#include "engine/turn_policy.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace convserve::test {
namespace {

using namespace std::chrono_literals;
using Capacity = TurnPolicy::Capacity;
using Id = TurnPolicy::Id;

Capacity two_cores() { return {{2}}; }
Capacity two_sockets() { return {{64, 64}}; }
Capacity gpu() { return {{1, 1}, true}; }

struct Task {
  std::string model;
  // On one thread. More threads divide it evenly.
  double work = 0.01;
  int64_t priority = 0;
  bool is_split = false;
  double longest_step = 0;
  // Its client sends it again as soon as it is answered.
  bool repeats = false;
};

// A machine on a fake clock, whose turns last 20 ms.
class Simulation {
 public:
  struct Record {
    Task task;
    double arrived;
    double left;
    bool is_planned = false;
    std::optional<double> began;
    std::optional<double> ended;
    std::vector<TurnPolicy::Grant> grants;
  };

  explicit Simulation(const std::vector<Capacity>& devices) : policy(devices), devices_(devices) {}

  Id add(const Task& task, int count = 1) {
    for (int i = 0; i < count; ++i) {
      policy.add(records.size(), task.model, task.priority, time());
      records.push_back({task, now, task.work});
    }
    return records.size() - 1;
  }

  void run_for(double seconds) {
    const double end = now + seconds;
    for (start_turns(); !turns_.empty() && turns_.begin()->first <= end; start_turns()) {
      now = turns_.begin()->first;
      const Id id = turns_.extract(turns_.begin()).mapped();
      policy.end_turn(id, time());
      if (records[id].left > 1e-9) continue;
      records[id].ended = now;
      policy.remove(id);
      if (const Task task = records[id].task; task.repeats) add(task);
    }
    now = end;
  }

  // Of the turns that are under way.
  std::multiset<int> widths() const {
    std::multiset<int> found;
    for (const auto& [end, id] : turns_) found.insert(records[id].grants.back().cores[0].threads);
    return found;
  }

  Clock::time_point time() const {
    return Clock::time_point(std::chrono::duration_cast<Clock::duration>(now * 1s));
  }

  TurnPolicy policy;
  double now = 0;
  std::vector<Record> records;
  // In seconds of one thread, by model.
  std::map<std::string, double> served;

 private:
  void start_turns() {
    while (const std::optional<TurnPolicy::Grant> grant = policy.next(time())) {
      Record& record = records[grant->id];
      const double widest = std::ranges::max(devices_[grant->devices[0]].groups);
      if (!std::exchange(record.is_planned, true)) {
        policy.set_needs(grant->id,
                         {{grant->devices, record.task.is_split, record.task.work / widest,
                           record.task.longest_step / widest}});
        continue;
      }
      policy.begin_turn(*grant, time());
      if (!record.began) record.began = now;
      record.grants.push_back(*grant);
      const double work = std::min(record.left, 0.02 * grant->cores[0].threads);
      record.left -= work;
      served[record.task.model] += work;
      turns_.emplace(now + (work / grant->cores[0].threads), grant->id);
      expect_no_core_to_be_used_twice();
    }
  }

  void expect_no_core_to_be_used_twice() const {
    std::vector<Capacity> left = devices_;
    for (const auto& [end, id] : turns_) {
      const TurnPolicy::Grant& grant = records[id].grants.back();
      EXPECT_GE(left[grant.devices[0]].groups[grant.cores[0].group] -= grant.cores[0].threads, 0);
    }
  }

  std::vector<Capacity> devices_;
  std::multimap<double, Id> turns_;
};

TEST(TurnPolicy, GivesALoneRequestAWholeNodeAndNoMore) {
  Simulation machine({two_sockets()});
  machine.add({"net", 100});
  machine.run_for(0.1);
  EXPECT_EQ(machine.widths(), std::multiset{64});
}

TEST(TurnPolicy, NarrowsRunsUnderLoadAndWidensThemAgain) {
  Simulation machine({two_sockets()});
  machine.add({"long", 500});
  machine.run_for(0.01);
  machine.add({"net", 4}, 7);
  machine.run_for(0.1);
  EXPECT_EQ(machine.widths(), (std::multiset{16, 16, 16, 16, 16, 16, 16, 16}));
  machine.add({"net", 0.3}, 300);
  machine.run_for(0.1);
  EXPECT_EQ(machine.widths().count(1), 128);
  machine.run_for(3);
  EXPECT_EQ(machine.widths(), std::multiset{64});
}

TEST(TurnPolicy, KeepsAHugeImageWideUnderLoadWithoutStarvingEitherSide) {
  for (const Capacity& capacity : {two_cores(), Capacity{{32}}, two_sockets()}) {
    Simulation machine({capacity});
    machine.add({.model = "small", .work = 0.03, .repeats = true}, 200);
    const Id huge = machine.add({.model = "huge", .work = 1e6, .is_split = true});
    machine.run_for(1);
    for (const TurnPolicy::Grant& grant : machine.records[huge].grants)
      EXPECT_EQ(grant.cores[0].threads, capacity.groups[0]);
    EXPECT_NEAR(machine.served["huge"] / machine.served["small"], 1, 0.2);
  }
}

TEST(TurnPolicy, GivesARunWithLongStepsEnoughThreadsToGiveWay) {
  Simulation machine({two_sockets()});
  machine.add({.model = "small", .work = 0.03, .repeats = true}, 200);
  const Id heavy = machine.add({.model = "heavy", .work = 10, .longest_step = 0.75});
  machine.run_for(0.2);
  ASSERT_FALSE(machine.records[heavy].grants.empty());
  for (const TurnPolicy::Grant& grant : machine.records[heavy].grants)
    EXPECT_GE(grant.cores[0].threads, 8);
}

TEST(TurnPolicy, UsesFixedExecutorsWhole) {
  Simulation machine({{{8, 8, 7}, true}});
  machine.add({"net", 100});
  machine.run_for(0.1);
  EXPECT_EQ(machine.widths(), std::multiset{8});
  machine.add({"net", 100}, 50);
  machine.run_for(0.1);
  EXPECT_EQ(machine.widths(), (std::multiset{7, 8, 8}));
}

TEST(TurnPolicy, SharesTimeFairlyWhateverTheSizeAndNumberOfRequests) {
  for (const Capacity& capacity : {Capacity{{1}}, two_cores(), Capacity{{8, 8}}, gpu()}) {
    Simulation machine({capacity});
    machine.add({.model = "many", .work = 0.004, .repeats = true}, 100);
    machine.add({.model = "few", .work = 0.15, .repeats = true}, 20);
    machine.add({.model = "slow", .work = 30, .repeats = true}, 20);
    machine.run_for(2);
    EXPECT_NEAR(machine.served["many"] / machine.served["few"], 1, 0.1);
    EXPECT_NEAR(machine.served["slow"] / machine.served["few"], 1, 0.1);
  }
}

TEST(TurnPolicy, LetsATinyRequestWaitForOneTurnAtMost) {
  for (const Capacity& capacity : {Capacity{{1}}, two_cores(), two_sockets(), gpu()}) {
    for (const Task& busy : {Task{"other", 1e5}, Task{"other", 0.1}, Task{"tiny", 1e5},
                             Task{.model = "other", .work = 1e5, .is_split = true}}) {
      Simulation machine({capacity});
      machine.add(busy, busy.model == "tiny" ? 1 : 600);
      for (int i = 0; i < 5; ++i) {
        machine.run_for(0.013);
        const Id tiny = machine.add({"tiny", 0.001});
        machine.run_for(0.021);
        EXPECT_TRUE(machine.records[tiny].began) << busy.model << " " << busy.work;
      }
    }
  }
}

TEST(TurnPolicy, LetsNoModelSaveUpWhileItIsIdle) {
  Simulation machine({two_cores()});
  machine.add({.model = "early", .repeats = true}, 4);
  machine.add({"late"});
  machine.run_for(10);
  machine.served.clear();
  machine.add({.model = "late", .repeats = true}, 4);
  machine.run_for(1);
  EXPECT_NEAR(machine.served["late"] / machine.served["early"], 1, 0.1);
}

TEST(TurnPolicy, FinishesLikeRequestsInOrderOfPriorityAndThenOfArrival) {
  Simulation machine({{{1}}});
  machine.add({"net", 0.1, 2});
  machine.run_for(0.03);
  for (const int priority : {3, 2, 1, 2, 1}) machine.add({"net", 0.1, priority});
  machine.run_for(1);
  std::vector<Id> order = {0, 1, 2, 3, 4, 5};
  std::ranges::sort(order, {}, [&](Id id) { return machine.records[id].ended; });
  EXPECT_EQ(order, (std::vector<Id>{3, 5, 0, 2, 4, 1}));
}

TEST(TurnPolicy, LetsFourSplitRunsOfALaneTakeTurns) {
  Simulation machine({two_cores()});
  machine.add({.model = "net", .work = 100, .is_split = true}, 6);
  const Id brief = machine.add({.model = "net", .work = 1, .is_split = true});
  machine.run_for(2);
  for (Id id = 0; id < 6; ++id) EXPECT_EQ(machine.records[id].grants.size() > 10, id < 4) << id;
  EXPECT_TRUE(machine.records[brief].ended);
}

TEST(TurnPolicy, SpreadsRequestsOverTheDevicesThatWork) {
  Simulation machine({gpu(), gpu(), gpu()});
  machine.policy.mark_broken(1);
  machine.add({"net", 1}, 2);
  machine.run_for(0.1);
  EXPECT_EQ(machine.records[0].grants[0].devices, std::vector<size_t>{0});
  EXPECT_EQ(machine.records[1].grants[0].devices, std::vector<size_t>{2});
}

TEST(TurnPolicy, StopsOthersFromPassingABatchThatKeepsFindingNoMemory) {
  TurnPolicy policy({two_cores()});
  const Clock::time_point now;
  const auto next = [&] { return policy.next(now).value_or(TurnPolicy::Grant{UINT64_MAX}); };
  policy.add(0, "large", 0, now);
  policy.add(1, "small", 0, now);
  policy.set_needs(1, {{{0}}});
  policy.set_ready(0, false, now);
  policy.begin_turn({1, {0}, {{0, 1}}}, now);
  policy.set_ready(0, true, now);
  Id running = 1;
  for (; running < 10; ++running) {
    ASSERT_EQ(next().id, 0);
    policy.block(0);
    policy.add(running + 1, "small", 0, now);
    policy.set_needs(running + 1, {{{0}}});
    if (next().id != running + 1) break;
    policy.begin_turn(next(), now);
    policy.remove(running);
  }
  EXPECT_EQ(running, 5);
  policy.remove(running);
  EXPECT_EQ(next().id, 0);
}

TEST(TurnPolicy, FinishesAnyLoadOnAnyMachine) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  const auto pick = [&](const auto& choices) { return choices[random() % choices.size()]; };
  for (int round = 0; round < 40; ++round) {
    const Capacity capacity =
        pick(std::vector{two_cores(), two_sockets(), gpu(), {{24, 6}}, {{3, 3, 2}, true}});
    const std::vector devices(pick(std::vector{1, 1, 3}), capacity);
    Simulation machine(devices);
    for (int i = 0; i < 30; ++i) {
      const double work = pick(std::vector{0.001, 0.05, 1.0});
      machine.add({pick(std::vector{"a", "b", "c"}), work, pick(std::vector{1, 2}),
                   random() % 5 == 0, work / 4});
      machine.run_for(pick(std::vector{0.0, 0.003, 0.1}));
    }
    machine.run_for(30);
    for (const Simulation::Record& record : machine.records) ASSERT_TRUE(record.ended) << round;
  }
}

}  // namespace
}  // namespace convserve::test
