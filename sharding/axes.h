#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace convserve {

// The axes on which a tensor is cut: into bands of rows, and into strips of columns. A tensor that
// lacks one of them counts as having one row, or one column.
struct SplitAxes {
  std::optional<size_t> row;
  std::optional<size_t> column;

  Box box(const Shape& shape, Interval rows, Interval columns) const;
  // Both are empty for an empty box.
  Interval rows_of(const Box& box) const;
  Interval columns_of(const Box& box) const;

  bool operator==(const SplitAxes&) const = default;
};

// The box of one input that is fetched for a box of an operator's output: its footprint, widened
// for a Reshape so that only the first of several merged axes is ever cut.
Box box_fetched(const Op& op, const FootprintQuery& query);
Box box_read(const Graph& graph, ValueId id, size_t input, const Box& output);

// The input's axis that is read from start to end as one of the output's is written, if any.
std::optional<size_t> axis_read(const Graph& graph, ValueId id, size_t input,
                                std::optional<size_t> output_axis);

// For each node of a specialised graph. Convolutions and pooling say which axes are an image's, and
// footprints carry that to the other nodes. Any choice gives the right result; a good one saves
// memory.
std::vector<SplitAxes> choose_split_axes(const Graph& graph);

}  // namespace convserve
