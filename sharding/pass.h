#pragma once

#include <optional>
#include <vector>

#include "graph/layout.h"
#include "sharding/axes.h"

namespace convserve {

// A tensor that lies outside every pass's row buffers.
struct Store {
  enum class Kind : uint8_t {
    Input,
    Output,
    // A barrier's result, which the host puts together.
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
  // As the writing pass has it.
  SplitAxes axes;
  AxisOrder order;
  // If it is kept: where each device's strip starts in its arena.
  int64_t offset = 0;
};

// One input of a PassNode.
struct Read {
  // The graph's value, or kAbsent.
  ValueId value = kAbsent;
  // The node whose row buffer holds it; none for a constant or an empty tensor.
  std::optional<size_t> node;
  // The order in which the kernel needs it dense, if in any.
  std::optional<AxisOrder> order;
  // It does not lie that way, and is copied first.
  bool is_staged = false;
};

struct PassNode {
  enum class Role : uint8_t {
    // These three fill a row buffer on each device.
    Load,
    Compute,
    // Gathers the columns that a reader needs, halos included, from the devices that own them.
    Exchange,
    // These two are sinks, which take each row once.
    Save,
    Reduce,
  };

  Role role = Role::Compute;
  // What its row buffer holds or what it saves; for Reduce, the barrier.
  ValueId value = kAbsent;
  // Of the tensor that it fills, or that a sink takes.
  TensorType type;
  SplitAxes axes;
  std::vector<Read> reads;
  // For Load, Save and Reduce.
  size_t store = 0;

  // The row buffer's layout, in which rows are outermost.
  AxisOrder order;
  // The layout that the kernel writes, if that is another; for Reduce, that of the partial result.
  std::optional<AxisOrder> staging;
  // For each strip: the columns that it holds or takes.
  std::vector<Interval> columns;

  bool is_sink() const { return role == Role::Save || role == Role::Reduce; }
  bool is_transfer() const { return role == Role::Load || role == Role::Save; }
  int64_t height() const { return axes.row ? type.shape[*axes.row] : 1; }
  int64_t width() const { return axes.column ? type.shape[*axes.column] : 1; }
  Box box(Interval rows, Interval columns) const { return axes.box(type.shape, rows, columns); }
  // For one row of one column.
  int64_t cell_bytes() const { return type.bytes() / height() / width(); }
};

// One trip down the image, which ends at a barrier or at the outputs. Its columns are cut into
// panels, which run in turn, and each panel into one strip for each device.
struct Pass {
  // Each comes after those that it reads.
  std::vector<PassNode> nodes;
  size_t panels = 1;
  size_t devices = 1;

  size_t strip(size_t panel, size_t device) const { return (panel * devices) + device; }
  // For each node, the last that reads it; itself if none does.
  std::vector<size_t> last_readers() const;
};

// As for a graph's node; any other role reads the box that it is given.
Box box_read(const Graph& graph, const PassNode& node, size_t read, const Box& output);

// Answers for whole rows of a pass's nodes. Planning asks for each node in each band, so it keeps a
// box for each node instead of allocating one.
class RowFootprints {
 public:
  // The graph and the pass must outlive it.
  RowFootprints(const Graph& graph, const Pass& pass);

  // Valid until the next call for that node.
  const Box& box(size_t node, Interval rows);
  // Of the row buffer that one of the node's reads names.
  Interval rows_read(size_t node, size_t read, Interval rows);

 private:
  const Graph& graph_;
  const Pass& pass_;
  std::vector<Box> boxes_;
};

// A Reduce node's kernel sees one box as a whole tensor, and gives float64.
Op partial_op(const Op& barrier);
TensorType partial_type(const Op& barrier, Shape box_extents);

// Two regions of a node can share a kernel if their views' extents and strides agree, and this
// does too. None if a kernel serves only the position that it was compiled for.
std::optional<Index> kernel_phase(const Op& op, const Box& output, const Box& first_input);

}  // namespace convserve
