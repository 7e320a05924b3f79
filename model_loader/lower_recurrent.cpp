#include "base/error.h"
#include "model_loader/expression.h"
#include "model_loader/lowerings.h"

namespace convserve {
namespace {

using Cell = Recurrence::Cell;

std::array<Unary, 3> read_activations(NodeReader& node, Cell cell) {
  std::vector<std::string> names = node.strings("activations");
  const std::vector<std::string> defaults = {cell == Cell::Plain ? "Tanh" : "Sigmoid", "Tanh",
                                             "Tanh"};
  const size_t count = std::max(gate_count(cell) - 1, 1);
  if (names.empty()) names.assign(defaults.begin(), defaults.begin() + std::ptrdiff_t(count));
  if (names.size() != count && names.size() != 2 * count) {
    reject("it needs {} activations for each direction", count);
  }
  ActivationParameters parameters{node.reals("activation_alpha"), node.reals("activation_beta")};
  std::array<Unary, 3> activations;
  for (size_t i = 0; i < names.size(); ++i) {
    const Unary op = activation_named(names[i], parameters);
    const Unary earlier = std::exchange(activations[i % count], op);
    if (i >= count && std::tie(op.kind, op.alpha, op.beta) !=
                          std::tie(earlier.kind, earlier.alpha, earlier.beta)) {
      fail(Code::Unimplemented, "both directions must have the same activations");
    }
  }
  return activations;
}

// Fails when it runs if one is negative, or more than there are.
Expression checked_lengths(const Expression& lengths, const Expression& steps) {
  const Expression given = lengths.cast(DType::Int64);
  const Expression count = steps + 1;
  return count.counting().apply(Gather{},
                                {given.apply(Binary::Kind::Less, 0).choose(count, given)});
}

ValueId lower_recurrent(NodeReader& node, Cell cell) {
  if (cell == Cell::Gru && node.flag("linear_before_reset")) cell = Cell::GruResetLast;
  if (node.flag("input_forget")) fail(Code::Unimplemented, "input_forget is not supported");
  node.ignore({"output_sequence"});
  const auto direction =
      node.choice<int>("direction", {{"forward", 1}, {"reverse", -1}, {"bidirectional", 2}});
  const int directions = std::abs(direction);
  const int gates = gate_count(cell);
  const bool is_batch_first = node.flag("layout");
  const auto swapped = [&](const Expression& x) {
    return is_batch_first ? x.transposed({1, 0, 2}) : x;
  };

  const Expression x = swapped(Expression::input(node, 0));
  const Expression recurrent = Expression::input(node, 2);
  const Expression units = node.has("hidden_size")
                               ? Expression::integers(node, {node.integer("hidden_size", 0)})
                               : recurrent.size(2);
  const Expression weights = Expression::input(node, 1);
  Expression projected =
      x.apply(MatMul{.transpose_b = true},
              {weights.reshaped({units * (directions * gates), weights.size(2)})});
  std::vector<ValueId> inputs(Recurrence::kExtra + 1, kAbsent);
  inputs[Recurrence::kExtra] = node.optional_input(7);
  if (node.optional_input(3) != kAbsent) {
    const Expression biases = Expression::input(node, 3).reshaped({directions, 2, gates, units});
    Expression second = biases.sliced(1, 1, 2);
    if (cell == Cell::GruResetLast) {
      inputs[Recurrence::kExtra] = second.sliced(2, 2, 3).reshaped({directions, units}).id();
      second = second.sliced(2, 0, 2).apply(Pad{},
                                            {Expression::integers(node, {0, 0, 0, 0, 0, 0, 1, 0})});
    }
    projected = projected + (biases.sliced(1, 0, 1) + second).flattened();
  }
  inputs[Recurrence::kProjected] = projected.id();
  inputs[Recurrence::kWeights] =
      recurrent.reshaped({directions, units * gates, units}).transposed({0, 2, 1}).id();
  if (node.optional_input(4) != kAbsent) {
    inputs[Recurrence::kLengths] = checked_lengths(Expression::input(node, 4), x.size(0)).id();
  }
  for (const size_t i : {0, 1}) {
    if (node.optional_input(5 + i) == kAbsent) continue;
    inputs[Recurrence::kFirstHidden + i] = swapped(Expression::input(node, 5 + i)).id();
  }

  const Expression states(
      node, node.add(Recurrence{cell, direction < 0, read_activations(node, cell)}, inputs));
  node.add_extra_output(swapped(states.sliced(0, -2, -1).apply(Squeeze{}, {0})).id());
  node.add_extra_output(swapped(states.sliced(0, -1, INT64_MAX).apply(Squeeze{}, {0})).id());
  const Expression y = states.sliced(0, 0, -2);
  return (is_batch_first ? y.transposed({2, 0, 1, 3}) : y).id();
}

}  // namespace

void add_recurrent_lowerings(Lowerings& table) {
  table["RNN"] = std::bind_back(lower_recurrent, Cell::Plain);
  table["GRU"] = std::bind_back(lower_recurrent, Cell::Gru);
  table["LSTM"] = std::bind_back(lower_recurrent, Cell::Lstm);
  table.limit({"RNN", "GRU", "LSTM"},
              "No `clip` or `input_forget`, and no Affine, ScaledTanh, Softsign or ThresholdedRelu "
              "as an activation. Only the batch can be split");
}

}  // namespace convserve
