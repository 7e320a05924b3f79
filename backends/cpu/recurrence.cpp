#include <algorithm>

#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/microkernels.h"
#include "backends/cpu/vectorized.h"

namespace convserve::cpu {
namespace {

using enum Recurrence::Input;

// sums += state times a matrix, whose rows are `pitch` apart.
CONVSERVE_VECTORIZED void add_product(std::span<const float> state, const float* matrix,
                                      int64_t pitch, std::span<float> sums) {
  constexpr int64_t kRows = 8;
  float* const to = sums.data();
  const int64_t columns = std::ssize(sums);
  int64_t row = 0;
  for (; row + kRows <= std::ssize(state); row += kRows) {
    std::array<float, kRows> factors;
    std::ranges::copy(state.subspan(row, kRows), factors.begin());
    const float* const rows = matrix + (row * pitch);
#pragma omp simd
    for (int64_t column = 0; column < columns; ++column) {
      float sum = to[column];
#pragma GCC unroll 8
      for (int64_t i = 0; i < kRows; ++i) sum += factors[i] * rows[(i * pitch) + column];
      to[column] = sum;
    }
  }
  for (; row < std::ssize(state); ++row) {
    for (int64_t i = 0; i < columns; ++i) to[i] += state[row] * matrix[(row * pitch) + i];
  }
}

// One sample's states in one direction, which go on a step at a time.
class Cell {
 public:
  static int64_t scratch_floats(const Recurrence& op, int64_t units) {
    return (3 + gate_count(op.cell)) * units;
  }

  // `extra` may be null.
  Cell(const Recurrence& op, int64_t units, const float* weights, const float* extra,
       float* scratch)
      : op_(op),
        units_(units),
        weights_(weights),
        extra_(extra),
        hidden_(scratch, units),
        cell_(scratch + units, units),
        spare_(scratch + (2 * units), units),
        sums_(scratch + (3 * units), gate_count(op.cell) * units) {}

  std::span<float> hidden() const { return hidden_; }
  std::span<float> cell() const { return cell_; }

  void step(const float* projected) const {
    std::ranges::copy_n(projected, std::ssize(sums_), sums_.begin());
    if (op_.cell == Recurrence::Cell::Lstm) {
      step_lstm();
    } else if (op_.cell == Recurrence::Cell::Plain) {
      multiply(hidden_, 0, sums_);
      activate(0, sums_, hidden_);
    } else {
      step_gru();
    }
  }

 private:
  std::span<float> gate(int i, int count = 1) const {
    return sums_.subspan(i * units_, count * units_);
  }

  void multiply(std::span<const float> state, int first_gate, std::span<float> sums) const {
    add_product(state, weights_ + (first_gate * units_), std::ssize(sums_), sums);
  }

  void activate(int which, std::span<const float> from, std::span<float> to) const {
    const Unary& op = op_.activations[which];
    simd_.activate({.unary = op.kind, .alpha = op.alpha, .beta = op.beta}, from.data(), to.data(),
                   std::ssize(to));
  }

  std::span<float> open_gate(int i) const {
    const std::span<float> sums = gate(i);
    for (int64_t u = 0; extra_ != nullptr && u < units_; ++u) {
      sums[u] += extra_[(i * units_) + u] * cell_[u];
    }
    activate(0, sums, sums);
    return sums;
  }

  void step_lstm() const {
    multiply(hidden_, 0, sums_);
    const std::span<const float> input = open_gate(0);
    const std::span<const float> forget = open_gate(2);
    activate(1, gate(3), spare_);
    for (int64_t u = 0; u < units_; ++u) cell_[u] = (forget[u] * cell_[u]) + (input[u] * spare_[u]);
    const std::span<const float> output = open_gate(1);
    activate(2, cell_, spare_);
    for (int64_t u = 0; u < units_; ++u) hidden_[u] = output[u] * spare_[u];
  }

  void step_gru() const {
    multiply(hidden_, 0, gate(0, 2));
    activate(0, gate(0, 2), gate(0, 2));
    const std::span<const float> kept = gate(0);
    const std::span<const float> reset = gate(1);
    const std::span<float> candidate = gate(2);
    if (op_.cell == Recurrence::Cell::GruResetLast) {
      for (int64_t u = 0; u < units_; ++u) spare_[u] = extra_ != nullptr ? extra_[u] : 0;
      multiply(hidden_, 2, spare_);
      for (int64_t u = 0; u < units_; ++u) candidate[u] += reset[u] * spare_[u];
    } else {
      for (int64_t u = 0; u < units_; ++u) spare_[u] = reset[u] * hidden_[u];
      multiply(spare_, 2, candidate);
    }
    activate(1, candidate, candidate);
    for (int64_t u = 0; u < units_; ++u) {
      hidden_[u] = ((1 - kept[u]) * candidate[u]) + (kept[u] * hidden_[u]);
    }
  }

  const Microkernels& simd_ = best_microkernels();
  const Recurrence& op_;
  int64_t units_;
  const float* weights_;
  const float* extra_;
  std::span<float> hidden_;
  std::span<float> cell_;
  std::span<float> spare_;
  std::span<float> sums_;
};

// Each direction of each sample is one work item.
class RecurrenceKernel : public Kernel {
 public:
  RecurrenceKernel(const Recurrence& op, const KernelRequest& request)
      : op_(op), inputs_(request.inputs), output_(request.output), units_(output_.whole[3]) {}

  std::string name() const override { return "simd:" + std::string(op_.name()); }
  int64_t scratch_bytes() const override {
    return items() * Cell::scratch_floats(op_, units_) * int64_t{sizeof(float)};
  }

  void run(const KernelArguments& arguments) const override {
    const int64_t cost = output_.whole[0] * units_ * units_;
    arguments.team.for_ranges(items(), cost, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) run_sequence(arguments, item);
    });
  }

 private:
  int64_t items() const { return output_.region[1].size() * output_.region[2].size(); }

  // Null for an absent input.
  const std::byte* find(const KernelArguments& arguments, size_t input, const Index& index) const {
    if (input >= inputs_.size() || !inputs_[input].is_present) return nullptr;
    const View& view = inputs_[input].view;
    return arguments.inputs[input] + (view.offset_of(index) * size_of(view.dtype));
  }

  void run_sequence(const KernelArguments& arguments, int64_t item) const {
    const Box& region = output_.region;
    const int64_t direction = region[1].begin + (item / region[2].size());
    const int64_t sample = region[2].begin + (item % region[2].size());
    const Cell cell(op_, units_, floats(find(arguments, kWeights, {direction, 0, 0})),
                    floats(find(arguments, kExtra, {direction, 0})),
                    floats(arguments.scratch) + (item * Cell::scratch_floats(op_, units_)));
    const auto start = [&](std::span<float> state, size_t input) {
      const float* given = floats(find(arguments, input, {direction, sample, 0}));
      for (int64_t u = 0; u < units_; ++u) state[u] = given != nullptr ? given[u] : 0;
    };
    const auto put = [&](int64_t row, const float* state) {
      if (row < region[0].begin || row >= region[0].end) return;
      float* to = floats(arguments.output) + output_.offset_of({row, direction, sample, 0});
      for (int64_t u = region[3].begin; u < region[3].end; ++u) {
        to[u] = state != nullptr ? state[u] : 0;
      }
    };
    start(cell.hidden(), kFirstHidden);
    start(cell.cell(), kFirstCell);

    const int64_t steps = output_.whole[0] - 2;
    int64_t length = steps;
    if (const std::byte* given = find(arguments, kLengths, {sample})) {
      length = std::clamp<int64_t>(load_integer(inputs_[kLengths].view.dtype, given), 0, steps);
    }
    const int64_t column = direction * gate_count(op_.cell) * units_;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t step = op_.is_reversed || direction == 1 ? length - 1 - i : i;
      cell.step(floats(find(arguments, kProjected, {step, sample, column})));
      put(step, cell.hidden().data());
    }
    for (int64_t step = length; step < steps; ++step) put(step, nullptr);
    put(steps, cell.hidden().data());
    put(steps + 1, cell.cell().data());
  }

  Recurrence op_;
  std::vector<Operand> inputs_;
  View output_;
  int64_t units_;
};

}  // namespace

KernelPointer compile(const Recurrence& op, const KernelRequest& request, Context& /*context*/) {
  return std::make_unique<RecurrenceKernel>(op, request);
}

}  // namespace convserve::cpu
