#include "backends/cuda/kernels.h"

namespace convserve::cuda {
namespace {

// Rows that follow the output's in scratch memory.
enum Spare : uint8_t { kOtherHidden, kResetHidden, kSpareRows };

// `rows` has all steps, directions and units of the region's samples, and then the spare rows.
void run_steps(Gpu& gpu, RecurrenceFunctor functor, const Call& call, const Located& rows) {
  const int64_t steps = functor.steps;
  const auto row = [&](int64_t number) {
    Box box = rows.view.region;
    box[0] = {number, number + 1};
    return rows.part(box);
  };
  const auto floats = [](const Located& values) {
    return reinterpret_cast<float*>(values.elements.data);
  };
  const auto given = [&](size_t i) {
    return call.has(i) ? std::optional(call.input(i)) : std::nullopt;
  };
  // The hidden state moves between two rows, and must end in the output's.
  std::array hidden = {steps, steps + 2 + kOtherHidden};
  if (steps % 2 != 0) std::swap(hidden[0], hidden[1]);
  gpu.launch(MapChain(row(hidden[0]), given(Recurrence::kFirstHidden)).functor());
  gpu.launch(MapChain(row(steps + 1), given(Recurrence::kFirstCell)).functor());

  functor.projected = floats(call.input(Recurrence::kProjected));
  functor.weights = floats(call.input(Recurrence::kWeights));
  if (call.has(Recurrence::kLengths)) functor.lengths = call.input(Recurrence::kLengths).elements;
  if (call.has(Recurrence::kExtra)) functor.extra = floats(call.input(Recurrence::kExtra));
  functor.states = floats(rows);
  functor.cell = floats(row(steps + 1));
  functor.reset_hidden = floats(row(steps + 2 + kResetHidden));
  for (; functor.steps_done < steps; ++functor.steps_done) {
    functor.hidden = floats(row(hidden[functor.steps_done % 2]));
    functor.next_hidden = floats(row(hidden[1 - (functor.steps_done % 2)]));
    functor.only_resets = functor.kind == RecurrentCell::Gru;
    if (functor.only_resets) gpu.launch(functor);
    functor.only_resets = false;
    gpu.launch(functor);
  }
}

}  // namespace

KernelPointer compile(const Recurrence& op, const KernelRequest& request, Context& context) {
  View rows = request.output;
  RecurrenceFunctor functor{.kind = op.cell,
                            .is_reversed = op.is_reversed,
                            .steps = rows.whole[0] - 2,
                            .directions = rows.whole[1],
                            .samples = rows.region[2].size(),
                            .units = rows.whole[3]};
  for (size_t i = 0; i < op.activations.size(); ++i) {
    const Unary& given = op.activations[i];
    functor.activations[i] = {given.kind, given.alpha, given.beta};
  }
  rows.whole[0] += kSpareRows;
  rows.region = whole_box(rows.whole);
  rows.region[2] = request.output.region[2];
  rows.strides = dense_strides(rows.shape(), row_major_order(rows.rank()));
  Scratch scratch;
  const int64_t offset = scratch.take(TensorType{rows.dtype, rows.shape()}.bytes());
  const auto run = [=, &gpu = context.gpu](const Call& call) {
    const Located all(rows, call.scratch(offset));
    run_steps(gpu, functor, call, all);
    gpu.launch(MapChain(call.output(), all).functor());
  };
  return make_kernel("cuda:recurrence", request, run, scratch);
}

}  // namespace convserve::cuda
