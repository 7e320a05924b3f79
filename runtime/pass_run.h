#pragma once

#include <map>

#include "runtime/program.h"
#include "runtime/run.h"
#include "runtime/statistic.h"

namespace convserve {

// What the passes of one run share.
struct RunState {
  const Plan& plan;
  const Program& program;
  RunTally& tally;
  // For each of the plan's shares.
  std::vector<Buffer> arenas;
  // By store: those on the host that are open, and the barriers that a banded pass is summing.
  std::map<size_t, StoredTensor> stored;
  std::map<size_t, Statistic> statistics;

  // With the scratch memory of that device, and no tensors.
  Launch launch(size_t device, const Kernel& kernel, std::string_view context,
                size_t first_step) const;
};

// How far a run has got in one pass. Its stores are open while it is polled. After Done, the next
// poll starts the pass again, for the next part of the batch.
class PassRun {
 public:
  // With a stream for each of the plan's shares.
  using Streams = std::span<Stream* const>;

  virtual ~PassRun() = default;

  virtual Run::State poll(const Wake& wake) = 0;
  virtual void issue_steps(double seconds, Streams streams) = 0;
  // From 0 to 1.
  virtual double progress() const = 0;
};

std::unique_ptr<PassRun> start_pass(const WholePass& whole, size_t number, RunState& state);
std::unique_ptr<PassRun> start_pass(const BandedPass& banded, size_t number, RunState& state);

}  // namespace convserve
