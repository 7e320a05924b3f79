#include <algorithm>

#include "sharding/passes.h"

namespace convserve {
namespace {

using Role = PassNode::Role;

// Where strips meet, as fractions of the width. They fall on the coarsest tensor's columns when it
// has enough, so that strides leave no halo of their own.
class Boundaries {
 public:
  explicit Boundaries(const Pass& pass)
      : strips_(static_cast<int64_t>(pass.panels * pass.devices)), units_(INT64_MAX) {
    for (const PassNode& node : pass.nodes) {
      if (node.axes.column) units_ = std::min(units_, node.width());
    }
    if (units_ == INT64_MAX || units_ < 4 * strips_) units_ = strips_;
  }

  int64_t start(const PassNode& node, size_t strip) const {
    const auto unit = static_cast<__int128>(strip) * units_ / strips_;
    return static_cast<int64_t>(((unit * node.width()) + units_ - 1) / units_);
  }

 private:
  int64_t strips_;
  int64_t units_;
};

Interval columns_read(const Graph& graph, const PassNode& node, size_t read, const PassNode& source,
                      Interval columns) {
  if (columns.size() <= 0) return {};
  return source.axes.columns_of(box_read(graph, node, read, node.box({0, node.height()}, columns)));
}

// A panel's sinks share out its columns. Every other node covers what its readers need, so that
// neighbouring panels compute their overlap twice, and the devices share that out.
void assign_columns(const Graph& graph, Pass& pass, size_t panel) {
  const Boundaries boundaries(pass);
  std::vector<Interval> needed(pass.nodes.size());
  for (size_t n = pass.nodes.size(); n-- > 0;) {
    PassNode& node = pass.nodes[n];
    const auto start = [&](size_t device) {
      return boundaries.start(node, pass.strip(panel, device));
    };
    if (node.is_sink()) needed[n] = {start(0), start(pass.devices)};
    for (size_t device = 0; device < pass.devices; ++device) {
      const Interval share{device == 0 ? 0 : start(device),
                           device + 1 == pass.devices ? node.width() : start(device + 1)};
      node.columns.push_back(overlap(share, needed[n]));
    }
    for (size_t i = 0; i < node.reads.size(); ++i) {
      if (const std::optional<size_t> source = node.reads[i].node) {
        needed[*source] =
            hull(needed[*source], columns_read(graph, node, i, pass.nodes[*source], needed[n]));
      }
    }
  }
}

bool can_read_in_place(const Read& read, const std::vector<Interval>& wanted,
                       const std::vector<Interval>& held) {
  const bool needs_all = read.order && !read.is_staged;
  return std::ranges::equal(wanted, held, [&](Interval part, Interval all) {
    return part.size() == 0 || part == (needs_all ? all : overlap(part, all));
  });
}

// Returns the node to read from, which is added unless one already holds those columns.
size_t exchange(std::vector<PassNode>& nodes, size_t source, std::vector<Interval> columns) {
  const auto found = std::ranges::find_if(nodes, [&](const PassNode& node) {
    return node.role == Role::Exchange && node.reads[0].node == source && node.columns == columns;
  });
  if (found != nodes.end()) return found - nodes.begin();
  const PassNode& owner = nodes[source];
  nodes.push_back({.role = Role::Exchange,
                   .value = owner.value,
                   .type = owner.type,
                   .axes = owner.axes,
                   .reads = {{.value = owner.value, .node = source}},
                   .order = owner.order,
                   .columns = std::move(columns)});
  return nodes.size() - 1;
}

}  // namespace

Pass cut_into_strips(const Graph& graph, Pass pass, size_t panels, size_t devices) {
  pass.panels = panels;
  pass.devices = devices;
  for (size_t panel = 0; panel < panels; ++panel) assign_columns(graph, pass, panel);

  std::vector<PassNode> nodes;
  std::vector<size_t> moved_to;
  for (PassNode& node : pass.nodes) {
    for (size_t i = 0; i < node.reads.size(); ++i) {
      Read& read = node.reads[i];
      if (!read.node) continue;
      const size_t source = moved_to[*read.node];
      std::vector<Interval> wanted;
      wanted.reserve(node.columns.size());
      for (const Interval columns : node.columns) {
        wanted.push_back(columns_read(graph, node, i, nodes[source], columns));
      }
      read.node = can_read_in_place(read, wanted, nodes[source].columns)
                      ? source
                      : exchange(nodes, source, std::move(wanted));
    }
    moved_to.push_back(nodes.size());
    nodes.push_back(std::move(node));
  }
  pass.nodes = std::move(nodes);
  return pass;
}

Interval kept_columns(const Graph& graph, const Store& store, size_t device, size_t devices) {
  const int64_t width = store.axes.columns_of(whole_box(graph.nodes[store.value].type.shape)).end;
  const auto start = [&](size_t i) {
    return ceil_divide(width * static_cast<int64_t>(i), static_cast<int64_t>(devices));
  };
  return {start(device), start(device + 1)};
}

}  // namespace convserve
