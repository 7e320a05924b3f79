#include "sharding/strips.h"

#include <algorithm>

namespace convserve {
namespace {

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

Interval columns_read(const Pass& pass, const PassNode& node, const Read& read, Interval columns) {
  if (columns.size() <= 0) return {};
  const std::vector<Box> boxes = pass.boxes(node, {0, node.height()}, columns);
  return read.axes.columns_of(pass.box_read(node, read, boxes));
}

// A panel's sinks share out its columns. Every other node covers what its readers need, so that
// neighbouring panels compute their overlap twice, and the devices share that out.
void assign_columns(Pass& pass, size_t panel) {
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
    for (const Read& read : node.reads) {
      needed[read.node] = hull(needed[read.node], columns_read(pass, node, read, needed[n]));
    }
  }
}

bool can_read_in_place(const Read& read, const std::vector<Interval>& wanted,
                       const std::vector<Interval>& held) {
  return std::ranges::equal(wanted, held, [&](Interval part, Interval all) {
    return part.size() == 0 || part == (read.needs_own_columns ? all : overlap(part, all));
  });
}

// Returns the node to read from, which is added unless one already holds those columns.
size_t exchange(Pass& pass, size_t source, std::vector<Interval> columns) {
  const auto found = std::ranges::find_if(pass.nodes, [&](const PassNode& node) {
    return node.role == PassRole::Exchange && node.reads[0].node == source &&
           node.columns == columns;
  });
  if (found != pass.nodes.end()) return found - pass.nodes.begin();
  PassNode node = pass.nodes[source];
  node.role = PassRole::Exchange;
  node.segments = {pass.segments.size()};
  node.tasks = {pass.tasks.size()};
  node.reads = {{.node = source, .axes = node.axes}};
  node.columns = std::move(columns);
  const Placement all{.storage = node.storage, .view = pass.storages[node.storage].view()};
  pass.segments.push_back({pass.tasks.size()});
  pass.tasks.push_back({Identity{}, node.value, {all}, all, {false}});
  pass.nodes.push_back(std::move(node));
  return pass.nodes.size() - 1;
}

}  // namespace

Pass cut_into_strips(Pass pass, size_t panels, size_t devices) {
  pass.panels = panels;
  pass.devices = devices;
  for (size_t panel = 0; panel < panels; ++panel) assign_columns(pass, panel);

  std::vector<size_t> moved_to;
  for (PassNode& node : std::exchange(pass.nodes, {})) {
    for (Read& read : node.reads) {
      const size_t source = moved_to[read.node];
      std::vector<Interval> wanted;
      wanted.reserve(node.columns.size());
      for (const Interval columns : node.columns) {
        wanted.push_back(columns_read(pass, node, read, columns));
      }
      read.node = can_read_in_place(read, wanted, pass.nodes[source].columns)
                      ? source
                      : exchange(pass, source, std::move(wanted));
    }
    moved_to.push_back(pass.nodes.size());
    pass.nodes.push_back(std::move(node));
  }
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
