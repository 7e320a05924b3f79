#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "sharding/split_schedule.h"

namespace convserve {

// A box of a tensor in one device's memory.
struct Place {
  size_t device = 0;
  // The constant that it is part of, or kAbsent if it lies in the arena.
  ValueId constant = kAbsent;
  // To the region's first element.
  int64_t byte_offset = 0;
  View view;

  Place part(const Box& box) const;
  // From its first element to past its last. Its strides must not be negative.
  int64_t byte_span() const;
};

struct SplitStep {
  struct Compute {
    ValueId node = kAbsent;
    // The node is a barrier, and this is its partial_op().
    bool is_partial = false;
    std::vector<std::optional<Place>> inputs;
    Place output;
  };
  struct Copy {
    Place from;
    Place to;
    bool is_halo = false;
  };
  // Between a row buffer and a store that the host holds.
  struct Load {
    size_t store = 0;
    Place to;
  };
  struct Save {
    size_t store = 0;
    Place from;
  };
  // Adds the partial result for one box of a barrier's input to the host's totals.
  struct Merge {
    size_t store = 0;
    Place partial;
    Box box;
  };
  // A Wait is for the last Signal of that number before it in the list. Numbers are below twice the
  // count of devices.
  struct Signal {
    size_t event = 0;
  };
  struct Wait {
    size_t event = 0;
  };

  size_t device = 0;
  std::variant<Compute, Copy, Load, Save, Merge, Signal, Wait> action;
};

// One node's work in one band of one panel. Devices need no other ordering than its events give,
// until the pass ends.
std::vector<SplitStep> steps_for(const SplitSchedule& schedule, const ScheduledPass& pass,
                                 size_t panel, const Band& band, size_t node);

}  // namespace convserve
