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

// One execution of a plan: how far it has got, and the arenas that hold its activations. It works
// in turns, and between them it can wait for a client, give way to another run, or be dropped. One
// thread at a time drives it, and any number of runs may share its plan.
class Run {
 public:
  enum class State : uint8_t { Ready, Waiting, Done };

  // Throws DeviceFull if other runs have the memory.
  static std::unique_ptr<Run> start(std::shared_ptr<const Plan> plan, RunTensors tensors);
  virtual ~Run() = default;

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
  // The last that was given to the devices, in Plan::steps.
  size_t last_step() const { return last_step_; }
  // From now on, adds the time that threads spend in each tiled step here. It is as long as
  // Plan::steps, and outlives the run.
  void time_tiles(std::span<double> seconds) { tile_seconds_ = seconds; }
  int64_t halo_bytes() const { return halo_bytes_; }
  int64_t spill_bytes() const { return spill_bytes_; }

 protected:
  Run(std::shared_ptr<const Plan> plan, RunTensors tensors);

  // With a stream for each of the plan's shares.
  using Streams = std::span<Stream* const>;
  virtual void issue_steps(double seconds, Streams streams) = 0;

  // These concern the current part of the batch. After Done, the next call is for the next part.
  virtual State poll_part(const Wake& wake) = 0;
  virtual double part_progress() const = 0;
  StoredTensor input(size_t i) const { return part_of(tensors_.inputs[i]); }
  StoredTensor output(size_t i) const { return part_of(tensors_.outputs[i]); }
  const SpillFolder& spill_folder() const { return tensors_.spill_folder; }

  size_t last_step_ = 0;
  std::span<double> tile_seconds_;
  int64_t halo_bytes_ = 0;
  int64_t spill_bytes_ = 0;

 private:
  StoredTensor part_of(const StoredTensor& tensor) const;

  std::shared_ptr<const Plan> plan_;
  RunTensors tensors_;
  int64_t parts_done_ = 0;
};

std::unique_ptr<Run> start_whole_run(std::shared_ptr<const Plan> plan, RunTensors tensors);
std::unique_ptr<Run> start_split_run(std::shared_ptr<const Plan> plan, RunTensors tensors);

// For a run that never waits: takes one turn, on the widest executor or the devices. False if it
// was done.
bool take_turn(Run& run, double seconds);

std::vector<Tensor> run_to_end(const std::shared_ptr<const Plan>& plan,
                               const std::vector<Tensor>& inputs);

}  // namespace convserve
