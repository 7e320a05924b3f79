#include "sharding/pass.h"

#include <algorithm>
#include <map>
#include <ranges>

namespace convserve {
namespace {

// Output rows for each row of an input.
double row_scale(const TaskList& list, const Task& task, size_t input, const Placement& read) {
  const std::optional<size_t> rows = list.axes_of(task.output).row;
  const std::optional<size_t> rows_read = list.axes_of(read).row;
  if (!rows || !rows_read) return 1;
  const auto stride = [&](const Window& window) {
    return input == 0 && *rows >= 2 ? static_cast<double>(window.strides[*rows - 2]) : 1.0;
  };
  return std::visit(
      Overloaded{
          [&](const Conv& op) { return 1 / stride(op.window); },
          [&](const Pool& op) { return 1 / stride(op.window); },
          [&](const ConvTranspose& op) { return stride(op.window); },
          [&](const Slice& op) { return 1 / static_cast<double>(std::abs(op.steps[*rows])); },
          [](const Pad& /*op*/) { return 1.0; }, [](const Concat& /*op*/) { return 1.0; },
          [&](const auto& /*other*/) {
            return static_cast<double>(task.output.view.whole[*rows]) /
                   static_cast<double>(read.view.whole[*rows_read]);
          }},
      task.op);
}

PassNode node_ending_with(const TaskList& list, const Task& last,
                          const std::vector<Store>& stores) {
  const Storage& filled = list.storage(last.output);
  PassNode node{
      .value = last.node, .storage = last.output.storage, .type = filled.type, .axes = filled.axes};
  if (filled.space == Space::Store) {
    node.store = filled.index;
    node.role =
        stores[node.store].kind == Store::Kind::Statistic ? PassRole::Reduce : PassRole::Save;
  } else if (list.meets_a_store(last)) {
    node.store = list.storage(last.inputs[0].value_or(Placement{})).index;
    node.role = PassRole::Load;
  }
  return node;
}

// `fillers` has the node of each row buffer so far.
void find_reads(const Pass& pass, PassNode& node, const std::map<size_t, size_t>& fillers) {
  const bool is_tiled = node.tasks.size() > node.segments.size();
  // The node's rows for each row of a storage that its tasks write.
  std::map<size_t, double> scales = {{node.storage, 1}};
  for (size_t t = node.tasks.size(); t-- > 0;) {
    const Task& task = pass.tasks[node.tasks[t]];
    for (size_t i = task.inputs.size(); i-- > 0;) {
      const std::optional<Placement>& input = task.inputs[i];
      if (!input) continue;
      const double scale = scales.at(task.output.storage) * row_scale(pass, task, i, *input);
      scales.try_emplace(input->storage, scale);
      if (const auto filler = fillers.find(input->storage); filler != fillers.end()) {
        node.reads.push_back({t, i, filler->second, pass.axes_of(*input), scale,
                              task.wants_dense[i] || task.is_strided || is_tiled});
      }
    }
  }
  std::ranges::reverse(node.reads);
}

}  // namespace

std::vector<size_t> Pass::last_readers() const {
  std::vector<size_t> last(nodes.size());
  for (size_t n = 0; n < nodes.size(); ++n) {
    last[n] = n;
    for (const Read& read : nodes[n].reads) last[read.node] = n;
  }
  return last;
}

std::vector<Box> Pass::boxes(const PassNode& node, Interval rows, Interval columns) const {
  return boxes_written(*this, node.tasks, node.axes, rows, columns);
}

Box Pass::box_read(const PassNode& node, const Read& read, const std::vector<Box>& boxes) const {
  if (is_empty(boxes[read.task])) return {Interval{}};
  return convserve::box_read(tasks[node.tasks[read.task]], read.input, boxes[read.task]);
}

Pass in_bands(TaskList list, std::vector<Segment> segments, const std::vector<Store>& stores) {
  Pass pass{std::move(list), std::move(segments)};
  // From the end, so that a node lies where its last segment does, and a staged copy joins the node
  // of the task that reads it.
  std::map<size_t, size_t> owners;
  for (size_t s = pass.segments.size(); s-- > 0;) {
    const std::span<const Task> tasks = pass.segments[s].tasks_in(pass);
    const auto [owner, is_new] = owners.try_emplace(tasks.back().output.storage, pass.nodes.size());
    if (is_new) pass.nodes.push_back(node_ending_with(pass, tasks.back(), stores));
    PassNode& node = pass.nodes[owner->second];
    node.segments.insert(node.segments.begin(), s);
    node.tasks.insert_range(node.tasks.begin(), pass.segments[s].task_numbers());
    for (const Task& task : tasks) {
      for (const std::optional<Placement>& input : task.inputs) {
        if (input && pass.storage(*input).is_staging) owners[input->storage] = owner->second;
      }
    }
  }
  std::ranges::reverse(pass.nodes);
  std::map<size_t, size_t> fillers;
  for (size_t n = 0; n < pass.nodes.size(); ++n) {
    find_reads(pass, pass.nodes[n], fillers);
    fillers[pass.nodes[n].storage] = n;
  }
  return pass;
}

RowFootprints::RowFootprints(const Pass& pass) : pass_(pass) {
  for (const PassNode& node : pass.nodes) {
    boxes_.push_back(pass.boxes(node, {0, node.height()}, {0, node.width()}));
  }
}

const std::vector<Box>& RowFootprints::boxes(size_t node, Interval rows) {
  const PassNode& writer = pass_.nodes[node];
  std::vector<Box>& boxes = boxes_[node];
  const std::optional<size_t> axis = writer.axes.row;
  if (!axis || boxes.back()[*axis] == rows) return boxes;
  boxes.back()[*axis] = rows;
  if (boxes.size() > 1) boxes = pass_.boxes(writer, rows, {0, writer.width()});
  return boxes;
}

Interval RowFootprints::rows_read(size_t node, const Read& read, Interval rows) {
  if (rows.size() <= 0) return {};
  return read.axes.rows_of(pass_.box_read(pass_.nodes[node], read, boxes(node, rows)));
}

}  // namespace convserve
