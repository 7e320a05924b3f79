#pragma once

#include <optional>
#include <vector>

#include "graph/layout.h"
#include "graph/work.h"
#include "sharding/axes.h"

namespace convserve {

// A tensor that comes into a pass or goes out of it.
struct Store {
  enum class Kind : uint8_t {
    Input,
    Output,
    // A barrier's result, which the host holds.
    Statistic,
    // In the devices' memory, a strip on each.
    Kept,
    Spilled,
  };

  Kind kind = Kind::Input;
  ValueId value = kAbsent;
  // Which of the graph's inputs or outputs.
  size_t port = 0;
  // The pass that writes it, and the last that reads it.
  size_t first_pass = 0;
  size_t last_pass = 0;
  // As the writing pass has it. A statistic's order is that of its partial results.
  SplitAxes axes;
  AxisOrder order;
  // If it is kept: where each device's strip starts in its arena.
  int64_t offset = 0;

  bool is_written_in(size_t pass) const { return kind != Kind::Input && first_pass == pass; }
  // Only the run itself sees it, so it can have any layout.
  bool is_scratch() const { return kind == Kind::Kept || kind == Kind::Spilled; }
};

enum class PassRole : uint8_t {
  Load,
  Compute,
  // Gathers the columns that a reader needs, halos included, from the devices that own them.
  Exchange,
  // These two are sinks, which take each row once.
  Save,
  Reduce,
};

// The values that a pass loads, computes and stores, before any layout is chosen.
struct PassOutline {
  struct Source {
    // The graph's value, or kAbsent.
    ValueId value = kAbsent;
    // The step that gives it; none for a constant or an empty tensor.
    std::optional<size_t> step;
  };

  struct Step {
    PassRole role = PassRole::Compute;
    // For Reduce, the barrier.
    ValueId value = kAbsent;
    // Of the tensor that it gives, or that a sink takes. None in a whole pass.
    SplitAxes axes;
    std::vector<Source> sources;
    // For Load, Save and Reduce.
    size_t store = 0;
  };

  // Each comes after its sources.
  std::vector<Step> steps;
  bool is_banded = true;

  PassOutline as_a_whole() const;
};

struct Passes {
  std::vector<PassOutline> passes;
  // The graph's inputs come first, in order.
  std::vector<Store> stores;
};

// One whole pass, from the inputs to the outputs.
Passes as_one_pass(const Graph& graph);

// Cuts the graph at its barriers, and wherever rows are not read in the order that they are made.
// A value that a later pass needs is stored, or computed again if that is quicker. Values up to
// `cheap_bytes` are expected to stay on the devices, and larger ones to go to disk.
Passes cut_into_passes(const Graph& graph, const Speed& speed, int64_t cheap_bytes);

// A barrier's kernel in a banded pass sees one box as a whole tensor, and gives float64.
Op partial_op(const Op& barrier);
TensorType partial_type(const Op& barrier, Shape box_extents);

}  // namespace convserve
