#pragma once

#include "backends/cuda/functors/arithmetic.h"

namespace convserve::cuda {

// One step of a Recurrence, with an item for each unit of each sample in each direction. Its
// tensors are dense float32, shaped as that operator's are.
struct RecurrenceFunctor {
  struct Function {
    UnaryKind kind = UnaryKind::Tanh;
    float alpha = 0;
    float beta = 0;

    CONVSERVE_HOST_DEVICE float operator()(float x) const {
      return real_unary(kind, alpha, beta, x);
    }
  };

  RecurrentCell kind = RecurrentCell::Lstm;
  bool is_reversed = false;
  // A plain GRU takes two launches for a step. The first only multiplies by the reset gate.
  bool only_resets = false;
  std::array<Function, 3> activations;
  int64_t steps = 0;
  int64_t directions = 1;
  int64_t samples = 1;
  int64_t units = 1;
  int64_t steps_done = 0;

  const float* projected = nullptr;
  const float* weights = nullptr;
  Elements lengths;
  const float* extra = nullptr;
  const float* hidden = nullptr;
  float* next_hidden = nullptr;
  float* reset_hidden = nullptr;
  float* cell = nullptr;
  // Each step's hidden state.
  float* states = nullptr;

  CONVSERVE_HOST_DEVICE int64_t items() const { return directions * samples * units; }

  CONVSERVE_HOST_DEVICE float product(int64_t item, int gate, const float* state) const {
    const int64_t pitch = gate_count(kind) * units;
    const float* column =
        weights + (item / units / samples * units * pitch) + (gate * units) + (item % units);
    state += item / units * units;
    float sum = 0;
    for (int64_t i = 0; i < units; ++i) sum += state[i] * column[i * pitch];
    return sum;
  }

  CONVSERVE_HOST_DEVICE float next_of_gru(int64_t item, const float* given) const {
    const auto gate = [&](int i) {
      return activations[0](given[i * units] + product(item, i, hidden));
    };
    if (only_resets) return gate(1) * hidden[item];
    const float bias =
        extra != nullptr ? extra[(item / units / samples * units) + (item % units)] : 0;
    const float remembered = kind == RecurrentCell::Gru
                                 ? product(item, 2, reset_hidden)
                                 : gate(1) * (product(item, 2, hidden) + bias);
    const float kept = gate(0);
    return ((1 - kept) * activations[1](given[2 * units] + remembered)) + (kept * hidden[item]);
  }

  CONVSERVE_HOST_DEVICE float next_of_lstm(int64_t item, const float* given) const {
    const auto sum = [&](int i) { return given[i * units] + product(item, i, hidden); };
    const auto gate = [&](int i) {
      const int64_t peephole = (((item / units / samples * 3) + i) * units) + (item % units);
      return activations[0](sum(i) + (extra != nullptr ? extra[peephole] * cell[item] : 0));
    };
    cell[item] = (gate(2) * cell[item]) + (gate(0) * activations[1](sum(3)));
    return gate(1) * activations[2](cell[item]);
  }

  CONVSERVE_HOST_DEVICE void operator()(int64_t item) const {
    const int64_t sample = item / units % samples;
    const int64_t direction = item / units / samples;
    const int64_t length =
        lengths.data != nullptr ? within<int64_t>(lengths.integer(sample), 0, steps) : steps;
    if (steps_done >= length) {
      next_hidden[item] = hidden[item];
      states[(steps_done * items()) + item] = 0;
      return;
    }
    const int64_t step = is_reversed || direction == 1 ? length - 1 - steps_done : steps_done;
    const int64_t row = (((step * samples) + sample) * directions) + direction;
    const float* given = projected + (row * gate_count(kind) * units) + (item % units);
    float next = 0;
    if (kind == RecurrentCell::Plain) {
      next = activations[0](*given + product(item, 0, hidden));
    } else {
      next = kind == RecurrentCell::Lstm ? next_of_lstm(item, given) : next_of_gru(item, given);
    }
    if (only_resets) {
      reset_hidden[item] = next;
    } else {
      states[(step * items()) + item] = next_hidden[item] = next;
    }
  }
};

}  // namespace convserve::cuda
