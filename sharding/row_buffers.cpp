#include "sharding/row_buffers.h"

#include <algorithm>
#include <set>

#include "sharding/memory_plan.h"

namespace convserve {
namespace {

using Role = PassNode::Role;

// Follows one node down the bands.
class NodeSurveyor {
 public:
  NodeSurveyor(const Graph& graph, const Pass& pass, size_t n)
      : graph_(graph), pass_(pass), node_(pass.nodes[n]) {
    most_.read.resize(node_.reads.size());
  }

  const Survey::Rows& most() const { return most_; }

  // Returns whether the node needs a kernel for these rows that it did not for any before.
  bool add(const BufferedRows& rows, const Box& fresh) {
    most_.held = std::max(most_.held, rows.held().size());
    most_.fresh = std::max(most_.fresh, rows.fresh.size());
    most_.kept = std::max(most_.kept, rows.kept().size());
    std::swap(key_, previous_key_);
    key_.assign(1, rows.fresh.size());
    for (size_t i = 0; rows.fresh.size() > 0 && i < node_.reads.size(); ++i) {
      if (node_.reads[i].value == kAbsent) continue;
      if (node_.role != Role::Compute) {
        add_read(i, fresh);
        continue;
      }
      const Box read = box_read(graph_, node_.value, i, fresh);
      add_read(i, read);
      if (i > 0) continue;
      key_.append_range(kernel_phase(graph_.nodes[node_.value].op, fresh, read).value_or(Index{}));
    }
    return key_ != previous_key_ && seen_.insert(key_).second;
  }

 private:
  void add_read(size_t i, const Box& box) {
    for (const Interval side : box) key_.push_back(side.size());
    if (const std::optional<size_t> source = node_.reads[i].node) {
      most_.read[i] = std::max(most_.read[i], pass_.nodes[*source].axes.rows_of(box).size());
    }
  }

  const Graph& graph_;
  const Pass& pass_;
  const PassNode& node_;
  Survey::Rows most_;
  // What tells its kernel in one band from those in others.
  Index key_;
  Index previous_key_;
  std::set<Index> seen_;
};

class RowBufferPlanner {
 public:
  RowBufferPlanner(const Graph& graph, const Pass& pass, const Survey& survey, size_t device)
      : graph_(graph), pass_(pass), survey_(survey), device_(device) {}

  RowBufferPlan run() && {
    plan_.buffers.resize(pass_.nodes.size());
    const std::vector<size_t> last_readers = pass_.last_readers();
    for (size_t n = 0; n < pass_.nodes.size(); ++n) {
      if (!pass_.nodes[n].is_sink()) add_row_buffer(n, last_readers[n]);
      add_staging(n);
    }
    const MemoryPlan memory = plan_memory(lifetimes_);
    for (size_t i = 0; i < offsets_.size(); ++i) *offsets_[i] = memory.offsets[i];
    plan_.bytes = memory.bytes;
    return std::move(plan_);
  }

 private:
  // The largest that `bytes(columns)` gives for any of the device's strips.
  template <class Bytes>
  int64_t widest(const PassNode& node, const Bytes& bytes) const {
    int64_t most = 0;
    for (size_t panel = 0; panel < pass_.panels; ++panel) {
      const Interval columns = node.columns[pass_.strip(panel, device_)];
      if (columns.size() > 0) most = std::max(most, bytes(columns));
    }
    return most;
  }

  int64_t row_bytes(const PassNode& node) const {
    return widest(node, [&](Interval columns) { return columns.size() * node.cell_bytes(); });
  }

  void add(size_t n, const Lifetime& lifetime, int64_t& offset) {
    if (lifetime.bytes == 0) return;
    lifetimes_.push_back(lifetime);
    offsets_.push_back(&offset);
    if (lifetime.bytes > plan_.largest_bytes) {
      plan_.largest = n;
      plan_.largest_bytes = lifetime.bytes;
    }
  }

  void add_row_buffer(size_t n, size_t last_reader) {
    const Survey::Rows& rows = survey_.rows[n];
    const int64_t pitch = row_bytes(pass_.nodes[n]);
    Buffers& buffers = plan_.buffers[n];
    if (rows.kept >= rows.fresh) {
      add(n, {rows.held * pitch, 0, SIZE_MAX}, buffers.row_buffer);
    } else {
      add(n, {rows.held * pitch, n, last_reader}, buffers.row_buffer);
      add(n, {rows.kept * pitch, 0, SIZE_MAX}, buffers.parking.emplace());
    }
  }

  int64_t staged_input_bytes(size_t n, size_t i, Interval columns) const {
    const PassNode& node = pass_.nodes[n];
    const Read& read = node.reads[i];
    Shape shape = extents(box_read(graph_, node, i, node.box({0, node.height()}, columns)));
    if (const auto rows = read.node ? pass_.nodes[*read.node].axes.row : std::nullopt) {
      shape[*rows] = survey_.rows[n].read[i];
    }
    return TensorType{graph_.nodes[read.value].type.dtype, shape}.bytes();
  }

  void add_staging(size_t n) {
    const PassNode& node = pass_.nodes[n];
    Buffers& buffers = plan_.buffers[n];
    buffers.staged_inputs.resize(node.reads.size());
    for (size_t i = 0; i < node.reads.size(); ++i) {
      if (!node.reads[i].is_staged) continue;
      const auto bytes = [&](Interval columns) { return staged_input_bytes(n, i, columns); };
      add(n, {widest(node, bytes), n, n}, buffers.staged_inputs[i]);
    }
    if (!node.staging) return;
    const auto bytes = [&](Interval columns) {
      const Shape shape = extents(node.box({0, survey_.rows[n].fresh}, columns));
      return node.role == Role::Reduce ? partial_type(graph_.nodes[node.value].op, shape).bytes()
                                       : TensorType{node.type.dtype, shape}.bytes();
    };
    add(n, {widest(node, bytes), n, n}, buffers.staged_output);
  }

  const Graph& graph_;
  const Pass& pass_;
  const Survey& survey_;
  const size_t device_;
  RowBufferPlan plan_;
  std::vector<Lifetime> lifetimes_;
  std::vector<int64_t*> offsets_;
};

}  // namespace

Survey survey_bands(const Graph& graph, const Pass& pass, int64_t band_rows, bool is_brief) {
  Survey survey;
  std::vector<NodeSurveyor> nodes;
  nodes.reserve(pass.nodes.size());
  for (size_t n = 0; n < pass.nodes.size(); ++n) nodes.emplace_back(graph, pass, n);
  RowFootprints footprints(graph, pass);
  BandCursor cursor(graph, pass, band_rows);
  for (; (!is_brief || survey.bands < cursor.lead_in() + 2) && cursor.next(); ++survey.bands) {
    std::vector<size_t> novel;
    for (size_t n = 0; n < pass.nodes.size(); ++n) {
      const BufferedRows& rows = cursor.band()[n];
      if (nodes[n].add(rows, footprints.box(n, rows.fresh))) novel.push_back(n);
    }
    if (!novel.empty()) survey.examples.push_back({cursor.band(), std::move(novel)});
  }
  for (const NodeSurveyor& node : nodes) survey.rows.push_back(node.most());
  return survey;
}

RowBufferPlan plan_row_buffers(const Graph& graph, const Pass& pass, const Survey& survey,
                               size_t device) {
  return RowBufferPlanner(graph, pass, survey, device).run();
}

}  // namespace convserve
