#pragma once

#include <memory>
#include <vector>

#include "backends/team.h"
#include "io/spill_folder.h"
#include "io/stored_tensor.h"
#include "runtime/plan.h"

namespace convserve {

// Where a run finds its inputs and leaves its outputs.
struct RunTensors {
  std::vector<StoredTensor> inputs;
  std::vector<StoredTensor> outputs;
  SpillFolder spill_folder;
};

// What a run notes for its caller.
struct RunTally {
  // The last that was given to the devices, in Plan::steps.
  size_t last_step = 0;
  std::span<double> tile_seconds;
  int64_t halo_bytes = 0;
  int64_t spill_bytes = 0;
};

struct RunState;
class PassRun;

// One execution of a plan: how far it has got, and the arenas that hold its activations. It works
// in turns, and between them it can wait for a client, give way to another run, or be dropped. One
// thread at a time drives it, and any number of runs may share its plan.
class Run {
 public:
  enum class State : uint8_t { Ready, Waiting, Done };

  // Throws DeviceFull if other runs have the memory.
  static std::unique_ptr<Run> start(std::shared_ptr<const Plan> plan, RunTensors tensors);
  ~Run();

  // Not while a turn is under way. If it is waiting for rows, or for room for them, `wake` is
  // called when that may have changed.
  State poll(const Wake& wake);
  // When ready: gives the devices' own streams about that much work, and at least one step. The
  // turn lasts until they have done it, even if this throws.
  void advance(double seconds);
  // In place of that, for a run that has executors: does the work now, in the caller's executor.
  void compute(double seconds, Team team);

  const Plan& plan() const { return *plan_; }
  // From 0 to 1.
  double progress() const;
  size_t last_step() const { return tally_.last_step; }
  // From now on, adds the time that threads spend in each tiled step here. It is as long as
  // Plan::steps, and outlives the run.
  void time_tiles(std::span<double> seconds) { tally_.tile_seconds = seconds; }
  int64_t halo_bytes() const { return tally_.halo_bytes; }
  int64_t spill_bytes() const { return tally_.spill_bytes; }

 private:
  Run(std::shared_ptr<const Plan> plan, RunTensors tensors);

  // In the current part of the batch.
  StoredTensor part_of(const StoredTensor& tensor) const;
  void enter_pass();
  void leave_pass();

  std::shared_ptr<const Plan> plan_;
  RunTensors tensors_;
  RunTally tally_;
  Claim spilled_;
  std::unique_ptr<RunState> state_;
  // Each is made when it is first entered.
  std::vector<std::unique_ptr<PassRun>> passes_;
  size_t pass_ = 0;
  int64_t parts_done_ = 0;
};

// For a run that never waits: takes one turn, on the widest executor or the devices. False if it
// was done.
bool take_turn(Run& run, double seconds);

std::vector<Tensor> run_to_end(const std::shared_ptr<const Plan>& plan,
                               const std::vector<Tensor>& inputs);

}  // namespace convserve
