#include <algorithm>

#include "backends/reference/operators.h"

namespace convserve::reference {
namespace {

using Values = std::vector<double>;
using enum Recurrence::Input;

// One sample in one direction.
class Sequence {
 public:
  Sequence(const Recurrence& op, const Call& call, int64_t direction, int64_t sample)
      : op_(op),
        call_(call),
        direction_(direction),
        sample_(sample),
        units_(call.output.view.whole[3]),
        hidden_(first_state(kFirstHidden)),
        cell_(first_state(kFirstCell)) {}

  // For each row of the output.
  std::vector<Values> states() {
    const int64_t steps = call_.output.view.whole[0] - 2;
    const int64_t length =
        call_.has(kLengths)
            ? std::clamp<int64_t>(call_.inputs[kLengths].integer({sample_}), 0, steps)
            : steps;
    std::vector<Values> rows(steps, Values(units_));
    for (int64_t i = 0; i < length; ++i) {
      step_ = op_.is_reversed || direction_ == 1 ? length - 1 - i : i;
      for (int64_t unit = 0; unit < units_; ++unit) rows[step_][unit] = next_hidden(unit);
      hidden_ = rows[step_];
    }
    rows.push_back(hidden_);
    rows.push_back(cell_);
    return rows;
  }

 private:
  Values first_state(size_t input) const {
    Values state(units_);
    for (int64_t unit = 0; call_.has(input) && unit < units_; ++unit) {
      state[unit] = call_.inputs[input].real({direction_, sample_, unit});
    }
    return state;
  }

  double projected(int gate, int64_t unit) const {
    const int64_t column = (((direction_ * gate_count(op_.cell)) + gate) * units_) + unit;
    return call_.inputs[kProjected].real({step_, sample_, column});
  }

  double product(int gate, int64_t unit, const Values& state) const {
    double sum = 0;
    for (int64_t i = 0; i < units_; ++i) {
      sum += state[i] * call_.inputs[kWeights].real({direction_, i, (gate * units_) + unit});
    }
    return sum;
  }

  double extra(int part, int64_t unit) const {
    return call_.has(kExtra) ? call_.inputs[kExtra].real({direction_, (part * units_) + unit}) : 0;
  }

  double sum(int gate, int64_t unit) const {
    return projected(gate, unit) + product(gate, unit, hidden_);
  }

  double next_hidden(int64_t unit) {
    const auto& [f, g, h] = op_.activations;
    if (op_.cell == Recurrence::Cell::Plain) return apply(f, sum(0, unit));
    if (op_.cell == Recurrence::Cell::Lstm) {
      double& cell = cell_[unit];
      const auto gate = [&](int i) { return apply(f, sum(i, unit) + (extra(i, unit) * cell)); };
      cell = (gate(2) * cell) + (gate(0) * apply(g, sum(3, unit)));
      return gate(1) * apply(h, cell);
    }
    double remembered = 0;
    if (op_.cell == Recurrence::Cell::GruResetLast) {
      remembered = apply(f, sum(1, unit)) * (product(2, unit, hidden_) + extra(0, unit));
    } else {
      if (unit == 0) reset_hidden_ = hidden_;
      for (int64_t i = 0; unit == 0 && i < units_; ++i) reset_hidden_[i] *= apply(f, sum(1, i));
      remembered = product(2, unit, reset_hidden_);
    }
    const double kept = apply(f, sum(0, unit));
    return ((1 - kept) * apply(g, projected(2, unit) + remembered)) + (kept * hidden_[unit]);
  }

  const Recurrence& op_;
  const Call& call_;
  int64_t direction_;
  int64_t sample_;
  int64_t units_;
  int64_t step_ = 0;
  Values hidden_;
  Values cell_;
  Values reset_hidden_;
};

}  // namespace

void compute(const Recurrence& op, const Call& call) {
  const Box& region = call.output.view.region;
  for_each_index({region[1], region[2]}, [&](const Index& which) {
    const std::vector<Values> states = Sequence(op, call, which[0], which[1]).states();
    for_each_index({region[0], region[3]}, [&](const Index& at) {
      call.output.set({at[0], which[0], which[1], at[1]}, states[at[0]][at[1]]);
    });
  });
}

}  // namespace convserve::reference
