#pragma once

#include <vector>

#include "sharding/bands.h"

namespace convserve {

// What walking a pass's bands shows.
struct Survey {
  // The most that any band has.
  struct Rows {
    int64_t held = 0;
    int64_t fresh = 0;
    int64_t kept = 0;
    // For each of the node's tasks.
    std::vector<int64_t> written;
  };

  // A band, and the nodes that need a kernel in it which they did not in any before.
  struct Example {
    Band band;
    std::vector<size_t> nodes;
  };

  std::vector<Rows> rows;
  std::vector<Example> examples;
  int64_t bands = 0;
};

// With `is_brief` it stops once the sinks have started, which gives a lower bound.
Survey survey_bands(const Pass& pass, int64_t band_rows, bool is_brief);

// Where one node's buffers start in one device's arena.
struct Buffers {
  int64_t row_buffer = 0;
  // A row buffer with few rows to keep parks them here between bands, and lends its room to others.
  // One without this has its room for good, and slides its rows to the front.
  std::optional<int64_t> parking;
  // For each of the node's tasks that writes a staging storage or a partial result.
  std::vector<int64_t> staging;
};

struct RowBufferPlan {
  // For each node.
  std::vector<Buffers> buffers;
  int64_t bytes = 0;
  // The node with the largest buffer, and its size.
  size_t largest = 0;
  int64_t largest_bytes = 0;
};

RowBufferPlan plan_row_buffers(const Graph& graph, const Pass& pass, const Survey& survey,
                               size_t device);

}  // namespace convserve
