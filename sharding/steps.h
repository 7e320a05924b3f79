#pragma once

#include <functional>
#include <optional>
#include <variant>
#include <vector>

#include "sharding/schedule.h"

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
    size_t segment = 0;
    // The segment stands for a barrier, and this is its partial_op().
    bool is_partial = false;
    // For each of the segment's tasks.
    std::vector<TaskCall> calls;
    // Those of all calls, in order. None for one that is absent, or that only tiles hold.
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

// The work of one of a node's segments, in one band of one panel. Devices need no other ordering
// than its events give, until the pass ends.
std::vector<SplitStep> steps_for(const Schedule& schedule, const ScheduledPass& pass, size_t panel,
                                 const Band& band, size_t node, size_t segment);

// Of the segments that are wanted, at least one step for each kernel that they need on each device.
void for_each_kind_of_compute(const Schedule& schedule, const ScheduledPass& pass,
                              const std::function<bool(const Segment&)>& is_wanted,
                              const std::function<void(const SplitStep::Compute&)>& function);

}  // namespace convserve
