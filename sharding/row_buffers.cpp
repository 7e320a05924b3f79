#include "sharding/row_buffers.h"

#include <algorithm>
#include <set>

#include "sharding/memory_plan.h"

namespace convserve {
namespace {

// Follows one node down the bands.
class NodeSurveyor {
 public:
  NodeSurveyor(const Pass& pass, size_t n) : pass_(pass), node_(pass.nodes[n]) {
    most_.written.resize(node_.tasks.size());
  }

  const Survey::Rows& most() const { return most_; }

  // Returns whether the node needs a kernel for these rows that it did not for any before.
  bool add(const BufferedRows& rows, const std::vector<Box>& boxes) {
    most_.held = std::max(most_.held, rows.held().size());
    most_.fresh = std::max(most_.fresh, rows.fresh.size());
    most_.kept = std::max(most_.kept, rows.kept().size());
    std::swap(key_, previous_key_);
    key_.assign(1, rows.fresh.size());
    for (size_t t = 0; rows.fresh.size() > 0 && t < boxes.size(); ++t) add_task(t, boxes[t]);
    return key_ != previous_key_ && seen_.insert(key_).second;
  }

 private:
  void add_task(size_t t, const Box& written) {
    const Task& task = pass_.tasks[node_.tasks[t]];
    const int64_t rows = pass_.storage(task.output).axes.rows_of(written).size();
    most_.written[t] = std::max(most_.written[t], rows);
    key_.push_back(rows);
    for (size_t i = 0; rows > 0 && !task.is_copy() && i < task.inputs.size(); ++i) {
      if (!task.inputs[i]) continue;
      const Box read = box_read(task, i, written);
      for (const Interval side : read) key_.push_back(side.size());
      if (i == 0) key_.append_range(kernel_phase(task.op, written, read).value_or(Index{}));
    }
  }

  const Pass& pass_;
  const PassNode& node_;
  Survey::Rows most_;
  // What tells its kernels in one band from those in others.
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

  int64_t staging_bytes(size_t n, size_t t, Interval columns) const {
    const PassNode& node = pass_.nodes[n];
    const Storage& storage = pass_.storage(pass_.tasks[node.tasks[t]].output);
    Shape shape = extents(pass_.boxes(node, {0, node.height()}, columns)[t]);
    if (storage.axes.row) shape[*storage.axes.row] = survey_.rows[n].written[t];
    return storage.is_staging ? TensorType{storage.type.dtype, shape}.bytes()
                              : partial_type(graph_.nodes[node.value].op, shape).bytes();
  }

  void add_staging(size_t n) {
    const PassNode& node = pass_.nodes[n];
    std::vector<int64_t>& offsets = plan_.buffers[n].staging;
    offsets.resize(node.tasks.size());
    for (size_t t = 0; t < node.tasks.size(); ++t) {
      const bool is_staging = pass_.storage(pass_.tasks[node.tasks[t]].output).is_staging;
      if (!is_staging && node.role != PassRole::Reduce) continue;
      const auto bytes = [&](Interval columns) { return staging_bytes(n, t, columns); };
      add(n, {widest(node, bytes), n, n}, offsets[t]);
    }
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

Survey survey_bands(const Pass& pass, int64_t band_rows, bool is_brief) {
  Survey survey;
  std::vector<NodeSurveyor> nodes;
  nodes.reserve(pass.nodes.size());
  for (size_t n = 0; n < pass.nodes.size(); ++n) nodes.emplace_back(pass, n);
  RowFootprints footprints(pass);
  BandCursor cursor(pass, band_rows);
  for (; (!is_brief || survey.bands < cursor.lead_in() + 2) && cursor.next(); ++survey.bands) {
    std::vector<size_t> novel;
    for (size_t n = 0; n < pass.nodes.size(); ++n) {
      const BufferedRows& rows = cursor.band()[n];
      if (nodes[n].add(rows, footprints.boxes(n, rows.fresh))) novel.push_back(n);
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
