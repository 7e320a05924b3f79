#include "cli/profile.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "runtime/run.h"
#include "runtime/selftest.h"
#include "sharding/longest_step.h"

namespace convserve {
namespace {

// Repeats one block of random elements, so that an input of any size takes no memory.
class Noise : public ByteBuffer {
 public:
  explicit Noise(const TensorType& type)
      : size_(type.bytes()), block_(random_tensor({type.dtype, {1 << 18}}, 0)) {}

  int64_t size() const override { return size_; }
  void write(int64_t /*offset*/, std::span<const std::byte> /*from*/) override {
    fail(Code::Internal, "an input was written to");
  }

  void read(int64_t offset, std::span<std::byte> to) override {
    const std::span<const std::byte> block = std::as_bytes(std::span(block_.bytes()));
    for (size_t start = offset % block.size(); !to.empty(); start = 0) {
      const size_t length = std::min(to.size(), block.size() - start);
      std::ranges::copy(block.subspan(start, length), to.begin());
      to = to.subspan(length);
    }
  }

 private:
  int64_t size_;
  Tensor block_;
};

// Each step's time, if turns are so short as to hold one, and last the whole run's.
std::vector<double> time_one_run(const std::shared_ptr<const Plan>& plan, const RunTensors& tensors,
                                 double turn_seconds) {
  std::vector<double> seconds(plan->steps.size() + 1);
  Stopwatch stopwatch;
  const std::unique_ptr<Run> run = Run::start(plan, tensors);
  std::vector<double> in_tiles(plan->steps.size());
  if (turn_seconds == 0) run->time_tiles(in_tiles);
  while (take_turn(*run, turn_seconds)) {
    const double turn = stopwatch.lap();
    seconds[run->last_step()] += turn;
    seconds.back() += turn;
  }
  // Tiled steps take one turn together, and share its time as the threads did.
  for (const TiledSteps& tiled : plan->tiled) {
    const auto own = std::span(in_tiles).subspan(tiled.first, tiled.count);
    const double total = std::ranges::fold_left(own, 0.0, std::plus{});
    const double turn = seconds[tiled.first + tiled.count - 1];
    for (size_t i = 0; i < tiled.count && total > 0; ++i) {
      seconds[tiled.first + i] = turn * own[i] / total;
    }
  }
  return seconds;
}

std::vector<double> median_times(const std::shared_ptr<const Plan>& plan, const RunTensors& tensors,
                                 double turn_seconds) {
  // A short run's first time is mostly that of fresh pages and cold caches, which a median hides.
  const size_t least = plan->is_split() ? 1 : 3;
  std::vector<std::vector<double>> runs;
  for (double spent = 0; runs.size() < least || (runs.size() < 1000 && spent < 1);) {
    spent += runs.emplace_back(time_one_run(plan, tensors, turn_seconds)).back();
  }
  std::vector<double> medians;
  for (size_t i = 0; i < runs.front().size(); ++i) {
    std::ranges::sort(runs, {}, [&](const std::vector<double>& run) { return run[i]; });
    medians.push_back(runs[runs.size() / 2][i]);
  }
  return medians;
}

RunTensors noise_for(const std::shared_ptr<const Plan>& plan) {
  RunTensors tensors;
  for (size_t i = 0; i < plan->inputs.size(); ++i) {
    const TensorType& type = plan->inputs[i];
    tensors.inputs.emplace_back(
        type, plan->input_orders[i],
        plan->is_split() ? std::make_shared<Noise>(type) : bytes_of(random_tensor(type, 0)));
  }
  for (size_t i = 0; i < plan->outputs.size(); ++i) {
    tensors.outputs.emplace_back(plan->outputs[i], plan->output_orders[i], nullptr);
  }
  return tensors;
}

}  // namespace

double extrapolate_seconds(const std::shared_ptr<const Plan>& plan,
                           const SpillFolder& spill_folder) {
  constexpr double kTrialSeconds = 1.5;
  RunTensors tensors = noise_for(plan);
  tensors.spill_folder = spill_folder;
  const std::unique_ptr<Run> run = Run::start(plan, std::move(tensors));
  Stopwatch stopwatch;
  // Each time that it moved on. The first bands are unlike the rest: they fill the row buffers.
  std::vector<std::pair<double, double>> marks = {{0, 0}};
  double seconds = 0;
  while (take_turn(*run, kLongestStepSeconds)) {
    seconds += stopwatch.lap();
    if (run->progress() > marks.back().second) marks.emplace_back(seconds, run->progress());
    if (!plan->is_split() || seconds < kTrialSeconds || marks.size() < 12) continue;
    const auto [then, done_then] = marks[marks.size() / 2];
    const auto [now, done_now] = marks.back();
    return now + ((1 - done_now) * (now - then) / (done_now - done_then));
  }
  return seconds;
}

Profile profile(const std::shared_ptr<const Plan>& plan) {
  const RunTensors tensors = noise_for(plan);
  Profile result{median_times(plan, tensors, 0)};
  result.run_seconds = result.step_seconds.back();
  result.step_seconds.pop_back();
  // A long run loses little by waiting, and is not worth repeating.
  if (result.run_seconds < 1) result.run_seconds = median_times(plan, tensors, 1).back();
  return result;
}

}  // namespace convserve
