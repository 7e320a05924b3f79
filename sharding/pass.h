#pragma once

#include <optional>
#include <vector>

#include "sharding/passes.h"
#include "sharding/segments.h"

namespace convserve {

// One input of a PassNode's task that comes from a row buffer.
struct Read {
  // Among the node's tasks, and among that task's inputs.
  size_t task = 0;
  size_t input = 0;
  // The node whose row buffer it is.
  size_t node = 0;
  // Of the view that is read.
  SplitAxes axes;
  // The reading node's rows for each of the row buffer's.
  double scale = 1;
  // Whether the row buffer must have just the columns that are read.
  bool needs_own_columns = false;
};

// The segments of a banded pass that fill one row buffer on each device, or that feed one sink.
// That is usually a single task. There are more if copies are staged for it, if a chain is tiled,
// or if several layers write into a Concat.
struct PassNode {
  PassRole role = PassRole::Compute;
  // What its row buffer holds or what it saves; for Reduce, the barrier.
  ValueId value = kAbsent;
  // That it fills, or that stands for what a sink takes.
  size_t storage = 0;
  TensorType type;
  SplitAxes axes;
  // For Load, Save and Reduce.
  size_t store = 0;
  // In the pass's lists.
  std::vector<size_t> segments;
  std::vector<size_t> tasks;
  std::vector<Read> reads;
  // For each strip: the columns that it holds or takes.
  std::vector<Interval> columns;

  bool is_sink() const { return role == PassRole::Save || role == PassRole::Reduce; }
  bool is_transfer() const { return role == PassRole::Load || role == PassRole::Save; }
  int64_t height() const { return axes.row ? type.shape[*axes.row] : 1; }
  int64_t width() const { return axes.column ? type.shape[*axes.column] : 1; }
  Box box(Interval rows, Interval columns) const { return axes.box(type.shape, rows, columns); }
  // For one row of one column.
  int64_t cell_bytes() const { return type.bytes() / height() / width(); }
};

// A list of segments that ends at a barrier or at the outputs. A whole pass runs each of them once.
// A banded pass goes down the image, and runs each on one band of rows after another. Its columns
// are cut into panels, which run in turn, and each panel into one strip for each device.
struct Pass : TaskList {
  std::vector<Segment> segments;
  // None in a whole pass. Each comes after those that it reads.
  std::vector<PassNode> nodes;
  size_t panels = 1;
  size_t devices = 1;

  bool is_banded() const { return !nodes.empty(); }
  size_t strip(size_t panel, size_t device) const { return (panel * devices) + device; }
  // For each node, the last that reads it; itself if none does.
  std::vector<size_t> last_readers() const;
  // For each of a node's tasks, what it writes for these rows and columns of the node.
  std::vector<Box> boxes(const PassNode& node, Interval rows, Interval columns) const;
  // Empty if the task has nothing to write.
  Box box_read(const PassNode& node, const Read& read, const std::vector<Box>& boxes) const;
};

// Gathers the segments into nodes, which have no columns yet.
Pass in_bands(TaskList list, std::vector<Segment> segments, const std::vector<Store>& stores);

// Answers for whole rows of a pass's nodes. Planning asks for each node in each band, so it keeps
// each node's boxes instead of allocating them.
class RowFootprints {
 public:
  // The pass must outlive it.
  explicit RowFootprints(const Pass& pass);

  // Valid until the next call for that node.
  const std::vector<Box>& boxes(size_t node, Interval rows);
  // Of the row buffer that one of the node's reads names.
  Interval rows_read(size_t node, const Read& read, Interval rows);

 private:
  const Pass& pass_;
  std::vector<std::vector<Box>> boxes_;
};

}  // namespace convserve
