#pragma once

#include <memory>

#include "graph/ops/rules.h"

// Operators that only the Interpreter runs, so they always lie in a graph's tail.

namespace convserve {

struct Graph;

// Inputs: the most iterations and the first condition, either of which may be absent; the first
// value of each thing that is carried; and the outer values that the body reads.
//
// The body takes the iteration's number, the condition, the carried values and those outer ones. It
// gives the next condition, the next carried values, and values that are stacked over all
// iterations. The loop's results are the last carried values and then the stacks.
struct Loop {
  static constexpr std::string_view kName = "Loop";
  std::shared_ptr<const Graph> body;
  size_t carried = 0;
};

// Runs one of the tail's subnets on a device.
struct SubnetCall {
  static constexpr std::string_view kName = "Subnet";
  size_t subnet = 0;
};

// One result of the Loop or SubnetCall that is its input.
struct ResultOf {
  static constexpr std::string_view kName = "Result";
  size_t index = 0;
  DType dtype = DType::Float32;
};

}  // namespace convserve
