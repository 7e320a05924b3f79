#include "cli/profile.h"

#include <algorithm>

#include "backends/stopwatch.h"
#include "runtime/file_bytes.h"
#include "runtime/run.h"
#include "runtime/selftest.h"

namespace convserve {
namespace {

// Repeats one block of random elements, so that an input of any size takes no memory.
class Noise : public ByteStore {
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

std::vector<double> time_one_run(const std::shared_ptr<const Plan>& plan,
                                 const RunTensors& tensors) {
  std::vector<double> seconds(plan->steps.size());
  const std::unique_ptr<Run> run = Run::start(plan, tensors);
  while (run->poll({}) != Run::State::Done) {
    Stopwatch stopwatch;
    take_turn(*run, 0);
    seconds[run->last_step()] += stopwatch.lap();
  }
  return seconds;
}

}  // namespace

std::vector<double> profile(const std::shared_ptr<const Plan>& plan) {
  RunTensors tensors{.spill_folder = default_spill_folder()};
  for (size_t i = 0; i < plan->inputs.size(); ++i) {
    tensors.inputs.emplace_back(plan->inputs[i], plan->input_orders[i],
                                std::make_shared<Noise>(plan->inputs[i]));
  }
  for (size_t i = 0; i < plan->outputs.size(); ++i) {
    tensors.outputs.emplace_back(plan->outputs[i], plan->output_orders[i], nullptr);
  }
  // A short run's first time is mostly that of fresh pages and cold caches, which a median hides.
  const size_t least = plan->is_split() ? 1 : 3;
  std::vector<std::vector<double>> runs;
  Stopwatch stopwatch;
  for (double spent = 0; runs.size() < least || (runs.size() < 1000 && spent < 1);
       spent += stopwatch.lap()) {
    runs.push_back(time_one_run(plan, tensors));
  }
  std::vector<double> medians;
  for (size_t step = 0; step < plan->steps.size(); ++step) {
    std::ranges::sort(runs, {}, [&](const std::vector<double>& run) { return run[step]; });
    medians.push_back(runs[runs.size() / 2][step]);
  }
  return medians;
}

}  // namespace convserve
