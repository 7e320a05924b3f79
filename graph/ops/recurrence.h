#pragma once

#include <array>

#include "graph/ops/elementwise.h"

namespace convserve {

// The part of an RNN, GRU or LSTM layer that goes step by step. The product with the input weights
// does not, and is a MatMul before it.
//
// With T steps, B samples, D directions, H hidden units and G gates in ONNX's order, the output is
// [T + 2, D, B, H]: each step's hidden state, then the last one, and then an LSTM's last cell
// state.
struct Recurrence {
  using Cell = RecurrentCell;
  enum Input : uint8_t {
    // [T, B, D * G * H], with the biases.
    kProjected,
    // [D, H, G * H].
    kWeights,
    // The rest may be absent. [B]: each sample's steps, after which its states are zero.
    kLengths,
    // [D, B, H] each.
    kFirstHidden,
    kFirstCell,
    // An LSTM's peepholes [D, 3 * H], or the bias that a GruResetLast resets [D, H].
    kExtra,
  };

  Cell cell = Cell::Lstm;
  // With two directions, the second is the one that goes backwards.
  bool is_reversed = false;
  // ONNX's f, g and h: for the gates, the candidate state, and an LSTM's output.
  std::array<Unary, 3> activations;

  std::string_view name() const;
  TensorType resolve(const Arguments& inputs) const;
  static Box footprint(const FootprintQuery& query);
  static Shift shift(const ShiftQuery& /*query*/) { return std::nullopt; }
};

}  // namespace convserve
