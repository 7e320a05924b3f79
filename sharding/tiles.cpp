#include "sharding/tiles.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

#include "sharding/pass.h"

namespace convserve {
namespace {

// One storage's rows or channels, in each tile.
struct Extents {
  int64_t length = 0;
  int64_t grain = 1;
  // What the tile's tasks read, and then what is held for that.
  std::vector<Interval> own;
  std::vector<Interval> lead_in;
  // What the tile itself computes.
  std::vector<Interval> fresh;
};

class TileCutter {
 public:
  TileCutter(std::span<const Task> tasks, TileAxis axis, int64_t tiles, const DeviceTraits& traits)
      : tasks_(tasks), axis_(std::to_underlying(axis)), result_{.axis = axis} {
    if (axis == TileAxis::Rows) result_.images = tasks.back().output.view.whole[0];
    result_.tiles.resize(tiles);
    for (const Task& task : tasks) {
      Extents& extents = extents_[task.output.storage];
      extents.length = task.output.view.whole[axis_];
      if (axis == TileAxis::Rows) extents.grain = std::lcm(extents.grain, row_grain(task, traits));
      extents.own.resize(count());
      extents.lead_in.resize(count());
    }
  }

  Tiling run(int64_t unit) && {
    Extents& last = extents_.at(tasks_.back().output.storage);
    const int64_t tiles = std::ssize(result_.tiles);
    const auto start = [&](int64_t t) {
      return ((t * last.length / tiles) + (unit / 2)) / unit * unit;
    };
    for (int64_t t = 0; t < tiles; ++t) last.fresh.push_back({start(t), start(t + 1)});
    last.fresh.back().end = last.length;
    for (const Task& task : tasks_ | std::views::reverse) {
      Extents& extents = extents_.at(task.output.storage);
      if (extents.fresh.empty()) add_buffer(task.output, extents);
      for (size_t t = 0; t < count(); ++t) {
        note_reads(task, extents.fresh[t], &Extents::own, t);
        note_reads(task, extents.lead_in[t], &Extents::lead_in, t);
      }
    }
    for (size_t t = 0; t < count(); ++t) result_.tiles[t] = tile(t);
    return std::move(result_);
  }

 private:
  using Held = std::vector<Interval> Extents::*;

  size_t count() const { return result_.tiles.size(); }

  Box box(const Task& task, Interval part) const {
    Box box = whole_box(task.output.view.whole);
    if (result_.axis == TileAxis::Rows) box[0] = {0, 1};
    box[axis_] = part;
    return box;
  }

  bool is_buffered(size_t storage) const {
    return storage != tasks_.back().output.storage && extents_.contains(storage);
  }

  void note_reads(const Task& task, Interval part, Held held, size_t t) {
    for (size_t i = 0; i < task.inputs.size() && part.size() > 0; ++i) {
      const std::optional<Placement>& input = task.inputs[i];
      if (!input || !is_buffered(input->storage)) continue;
      Interval& all = (extents_.at(input->storage).*held)[t];
      all = hull(all, box_read(task, i, box(task, part))[axis_]);
    }
  }

  // Once all of its readers have been heard.
  void add_buffer(const Placement& placement, Extents& extents) {
    // A reflected border reads rows that are further up than the last tile's.
    int64_t first = extents.length;
    for (Interval& own : extents.own | std::views::reverse) {
      if (own.size() > 0) first = std::min(first, own.begin);
      own.begin = first;
    }
    int64_t done = 0;
    int64_t most = 0;
    for (size_t t = 0; t < count(); ++t) {
      Interval& own = extents.own[t];
      const int64_t begin = std::max(done, own.begin);
      const int64_t wanted = std::max<int64_t>(own.end - begin, 0);
      own.end = done =
          std::min(begin + (ceil_divide(wanted, extents.grain) * extents.grain), extents.length);
      Interval& lead_in = extents.lead_in[t];
      lead_in = hull(lead_in, {own.begin, begin});
      if (extents.grain > 1) {
        for (const Interval piece : pieces(extents, lead_in)) lead_in = hull(lead_in, piece);
      }
      extents.fresh.push_back({begin, done});
      most = std::max({most, own.size(), lead_in.size()});
    }
    const View& view = placement.view;
    const int64_t pitch = result_.axis == TileAxis::Rows
                              ? view.strides[axis_]
                              : element_count(view.whole) / view.whole[axis_];
    const int64_t pitch_bytes = pitch * size_of(view.dtype);
    result_.buffers.push_back({placement.storage, pitch_bytes, most * pitch_bytes});
  }

  // Where rounding depends on the region, rows are computed again in the very same regions.
  static std::vector<Interval> pieces(const Extents& extents, Interval part) {
    if (part.size() <= 0) return {};
    if (extents.grain == 1) return {part};
    std::vector<Interval> found;
    auto fresh = std::ranges::upper_bound(extents.fresh, part.begin, {}, &Interval::end);
    for (; fresh != extents.fresh.end() && fresh->begin < part.end; ++fresh) {
      if (fresh->size() > 0) found.push_back(*fresh);
    }
    return found;
  }

  Placement part_of(Placement placement, const Box& box, Held held, size_t t) const {
    View& view = placement.view;
    if (is_buffered(placement.storage)) {
      view.region[axis_] = (extents_.at(placement.storage).*held)[t];
      if (result_.axis == TileAxis::Channels) {
        view.strides = dense_strides(view.shape(), channels_last_order(view.rank()));
      }
    }
    placement.offset += view.offset_of(origin(box));
    view.region = box;
    return placement;
  }

  Tiling::Call call(size_t index, Interval part, Held held, size_t t) const {
    const Task& task = tasks_[index];
    const Box output = box(task, part);
    Tiling::Call result{.task = index, .output = part_of(task.output, output, held, t)};
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      result.inputs.push_back(task.inputs[i].transform([&](const Placement& input) {
        return part_of(input, box_read(task, i, output), held, t);
      }));
    }
    return result;
  }

  Tiling::Tile tile(size_t t) const {
    Tiling::Tile tile;
    for (size_t i = 0; i < tasks_.size(); ++i) {
      const Extents& extents = extents_.at(tasks_[i].output.storage);
      for (const Interval piece : pieces(extents, extents.lead_in[t])) {
        tile.lead_in.calls.push_back(call(i, piece, &Extents::lead_in, t));
      }
      if (extents.fresh[t].size() > 0) {
        tile.own.calls.push_back(call(i, extents.fresh[t], &Extents::own, t));
      }
    }
    for (const Tiling::Buffer& buffer : result_.buffers) {
      const Extents& extents = extents_.at(buffer.storage);
      tile.lead_in.held.push_back({extents.lead_in[t]});
      tile.own.held.push_back({extents.own[t], extents.fresh[t].begin - extents.own[t].begin});
    }
    return tile;
  }

  std::span<const Task> tasks_;
  size_t axis_;
  // Of each storage that the tasks write.
  std::map<size_t, Extents> extents_;
  Tiling result_;
};

}  // namespace

Box box_read(const Task& task, size_t input, const Box& output) {
  const Placement& read = task.inputs[input].value();  // NOLINT(bugprone-unchecked-optional-access)
  return footprint(task.op, {input, read.view.whole, task.output.view.whole, output});
}

int64_t row_grain(const Task& task, const DeviceTraits& traits) {
  const auto* conv = std::get_if<Conv>(&task.op);
  const bool is_tiled = conv != nullptr && conv->window.kernel == Shape{3, 3} &&
                        conv->window.strides == Shape{1, 1} &&
                        task.inputs[1].value_or(Placement{}).view.whole[1] > 1;
  return is_tiled ? traits.tile_rows * conv->window.dilations[0] : 1;
}

Tiling cut_into_tiles(std::span<const Task> tasks, TileAxis axis, int64_t count, int64_t unit,
                      const DeviceTraits& traits) {
  return TileCutter(tasks, axis, count, traits).run(unit);
}

Index kernel_key(std::span<const Task> tasks, const Tiling::Call& call) {
  const Box& output = call.output.view.region;
  Index key = {static_cast<int64_t>(call.task), output[1].begin};
  const auto add = [&](const View& view) {
    key.append_range(view.shape());
    key.append_range(view.strides);
  };
  add(call.output.view);
  for (const std::optional<Placement>& input : call.inputs) {
    if (input) add(input->view);
  }
  const Box first_input = call.inputs[0].value_or(Placement{}).view.region;
  key.append_range(kernel_phase(tasks[call.task].op, output, first_input).value_or(origin(output)));
  return key;
}

KernelRequest kernel_request(const Graph& graph, const Schedule& schedule, const Task& task,
                             const Tiling::Call& call) {
  KernelRequest request = kernel_request(graph, schedule, task);
  request.output = call.output.view;
  request.is_serial = true;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    Operand& operand = request.inputs[i];
    if (const std::optional<Placement>& input = call.inputs[i]) operand.view = input->view;
    if (operand.view.shape() != operand.view.whole) operand.constant = nullptr;
  }
  return request;
}

}  // namespace convserve
