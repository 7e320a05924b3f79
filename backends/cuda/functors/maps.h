#pragma once

#include "backends/cuda/functors/arithmetic.h"

// Functors that make each element from those at the same position.
namespace convserve::cuda {

// Steps are in bytes.
struct CopyFunctor {
  Grid grid;
  Walk source;
  Walk target;
  int64_t unit_bytes = 1;

  CONVSERVE_HOST_DEVICE int64_t items() const { return grid.count(); }
  CONVSERVE_HOST_DEVICE void operator()(int64_t item) const {
    copy_unit(source.data + grid.offset(item, source.steps),
              target.data + grid.offset(item, target.steps), unit_bytes);
  }
};

// A chain of float32 steps in one trip through memory: activations, arithmetic, epilogues,
// normalising and conversions. The output may be the input.
struct FloatMapFunctor {
  // A bias and the longest epilogue.
  static constexpr int kMostSteps = 7;

  struct Step {
    // With data, the step is `binary` with this on its right.
    Walk operand;
    BinaryKind binary = BinaryKind::Add;
    UnaryKind unary = UnaryKind::Relu;
    float alpha = 0;
    float beta = 0;
  };

  Grid grid;
  // Elements for each item: 1, or kLanes if they divide the grid's first axis.
  int lanes = 1;
  // Without data, it is zero.
  Walk input;
  Walk output;
  int step_count = 0;
  std::array<Step, kMostSteps> steps;

  CONVSERVE_HOST_DEVICE int64_t items() const { return grid.count() / lanes; }

  CONVSERVE_HOST_DEVICE Lanes load(const Walk& from, int64_t position) const {
    return load_lanes(from, grid.offset(position, from.steps), from.steps[0], lanes);
  }

  CONVSERVE_HOST_DEVICE void operator()(int64_t item) const {
    const int64_t position = item * lanes;
    Lanes x = input.data != nullptr ? load(input, position) : Lanes{};
    for (int i = 0; i < step_count; ++i) {
      const Step& step = steps[i];
      if (step.operand.data == nullptr) {
        for (float& value : x.values) value = real_unary(step.unary, step.alpha, step.beta, value);
        continue;
      }
      const Lanes right = load(step.operand, position);
      for (int lane = 0; lane < kLanes; ++lane) {
        x.values[lane] = real_binary(step.binary, x.values[lane], right.values[lane]);
      }
    }
    store_lanes(output, grid.offset(position, output.steps), output.steps[0], lanes, x);
  }
};

// One step on any types, in int64 or double.
struct TypedMapFunctor {
  enum class Form : uint8_t { Cast, Unary, Binary, Where };

  Grid grid;
  Form form = Form::Cast;
  BinaryKind binary = BinaryKind::Add;
  UnaryKind unary = UnaryKind::Relu;
  double alpha = 0;
  double beta = 0;
  std::array<Walk, 3> inputs;
  Walk output;
  int32_t* fault = nullptr;

  CONVSERVE_HOST_DEVICE int64_t items() const { return grid.count(); }

  CONVSERVE_HOST_DEVICE int64_t integer(int input, int64_t item) const {
    return inputs[input].integer(grid.offset(item, inputs[input].steps));
  }

  CONVSERVE_HOST_DEVICE double real(int input, int64_t item) const {
    return inputs[input].real<double>(grid.offset(item, inputs[input].steps));
  }

  CONVSERVE_HOST_DEVICE double real_result(int64_t item) const {
    if (form == Form::Binary) return real_binary(binary, real(0, item), real(1, item));
    return form == Form::Unary ? real_unary(unary, alpha, beta, real(0, item)) : real(0, item);
  }

  CONVSERVE_HOST_DEVICE int64_t integer_result(int64_t item) const {
    const int64_t a = integer(0, item);
    if (form != Form::Binary) return form == Form::Unary ? integer_unary(unary, a) : a;
    const int64_t b = integer(1, item);
    if (b != 0 || !divides(binary)) return integer_binary(binary, a, b);
    *fault = static_cast<int32_t>(Fault::DivisionByZero);
    return 0;
  }

  CONVSERVE_HOST_DEVICE void operator()(int64_t item) const {
    const int64_t to = grid.offset(item, output.steps);
    if (form == Form::Where) {
      const Walk& chosen = inputs[integer(0, item) != 0 ? 1 : 2];
      const int64_t width = width_of(output.element);
      copy_unit(chosen.data + (grid.offset(item, chosen.steps) * width), output.data + (to * width),
                width);
    } else if (is_real(inputs[0].element) || (form == Form::Binary && is_real(inputs[1].element))) {
      output.set_real(to, real_result(item));
    } else if (is_real(output.element)) {
      output.set_real(to, static_cast<double>(integer_result(item)));
    } else {
      output.set_integer(to, integer_result(item));
    }
  }
};

}  // namespace convserve::cuda
