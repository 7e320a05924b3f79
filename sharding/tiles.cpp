#include "sharding/tiles.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <ranges>

namespace convserve {
namespace {

// One storage's rows or channels, in each tile.
struct Extents {
  // What the panel has of it, in the storage's own axes.
  Box bounds;
  int64_t grain = 1;
  int64_t pitch_bytes = 0;
  // What the tile's tasks read, and then what is held for that.
  std::vector<Interval> own;
  std::vector<Interval> lead_in;
  // What the tile itself computes.
  std::vector<Interval> fresh;
};

// Asks the device about each shape of call once.
class KernelChecker {
 public:
  KernelChecker(const Graph& graph, const TaskList& list, const Device& device)
      : graph_(graph), list_(list), device_(device) {}

  bool has_kernel(const TaskCall& call) {
    const auto [answer, is_new] = answers_.try_emplace(tile_key(list_, call));
    if (is_new) answer->second = device_.takes_strides(tile_request(graph_, list_, call));
    return answer->second;
  }

 private:
  const Graph& graph_;
  const TaskList& list_;
  const Device& device_;
  std::map<Index, bool> answers_;
};

// Cuts one panel into tiles.
class TileCutter {
 public:
  TileCutter(const TaskList& list, std::span<const TaskCall> chain, const TileSize& size,
             const DeviceTraits& traits, KernelChecker& checker)
      : list_(list),
        chain_(chain),
        axis_(std::to_underlying(size.axis)),
        last_(chain.back().output.storage),
        checker_(checker) {
    const int64_t length = chain.back().output.view.region[axis_].size();
    constexpr double kRounding = 1e-6;
    count_ = static_cast<size_t>(
        std::clamp<double>(std::ceil((static_cast<double>(length) / size.length) - kRounding), 1,
                           static_cast<double>(std::max<int64_t>(length / size.unit, 1))));
    for (const TaskCall& call : chain) {
      Extents& extents = extents_[call.output.storage];
      extents.bounds = call.output.view.region;
      extents.bounds[1] = {0, list.storage(call.output).view().whole.at(1)};
      if (size.axis == TileAxis::Rows) {
        extents.grain = std::lcm(extents.grain, row_grain(list.tasks[call.task], traits));
      }
      extents.own.resize(count_);
      extents.lead_in.resize(count_);
    }
    cut_output(size.unit);
  }

  // Raises each buffer's size to what this panel needs.
  std::optional<std::vector<CacheTiling::Tile>> run(std::vector<CacheTiling::Buffer>& buffers) && {
    for (const TaskCall& call : chain_ | std::views::reverse) {
      Extents& extents = extents_.at(call.output.storage);
      if (extents.fresh.empty()) {
        CacheTiling::Buffer& buffer =
            *std::ranges::find(buffers, call.output.storage, &CacheTiling::Buffer::storage);
        buffer.bytes = std::max(buffer.bytes, fill_buffer(extents, call.output.view.dtype));
      }
      for (size_t t = 0; t < count_; ++t) {
        note_reads(call, extents.fresh[t], &Extents::own, t);
        note_reads(call, extents.lead_in[t], &Extents::lead_in, t);
      }
    }
    std::vector<CacheTiling::Tile> tiles(count_);
    for (size_t t = 0; t < count_; ++t) {
      if (!add_calls(tiles[t], t)) return std::nullopt;
      for (const CacheTiling::Buffer& buffer : buffers)
        note_held(extents_.at(buffer.storage), tiles[t], t);
    }
    return tiles;
  }

 private:
  using Held = std::vector<Interval> Extents::*;

  void cut_output(int64_t unit) {
    const Interval all = chain_.back().output.view.region[axis_];
    const auto start = [&](size_t t) {
      const int64_t even = all.size() * static_cast<int64_t>(t) / static_cast<int64_t>(count_);
      return t == count_ ? all.end : all.begin + ((even + (unit / 2)) / unit * unit);
    };
    for (size_t t = 0; t < count_; ++t)
      extents_.at(last_).fresh.push_back({start(t), start(t + 1)});
  }

  Box with_part(Box box, Interval part) const {
    box[axis_] = part;
    return box;
  }

  bool is_buffered(size_t storage) const { return storage != last_ && extents_.contains(storage); }

  void note_reads(const TaskCall& call, Interval part, Held held, size_t t) {
    for (size_t i = 0; i < call.inputs.size() && part.size() > 0; ++i) {
      const std::optional<Placement>& input = call.inputs[i];
      if (!input || !is_buffered(input->storage)) continue;
      Interval& all = (extents_.at(input->storage).*held)[t];
      const Box written = with_part(call.output.view.region, part);
      all = hull(all, box_read(list_.tasks[call.task], i, written)[axis_]);
    }
  }

  // Once all of its readers have been heard. Returns the most bytes that it holds.
  int64_t fill_buffer(Extents& extents, DType dtype) const {
    const Interval bounds = extents.bounds[axis_];
    // A reflected border reads rows that are further up than the last tile's.
    int64_t first = bounds.end;
    for (Interval& own : extents.own | std::views::reverse) {
      if (own.size() > 0) first = std::min(first, own.begin);
      own.begin = first;
    }
    int64_t done = bounds.begin;
    int64_t most = 0;
    for (size_t t = 0; t < count_; ++t) {
      Interval& own = extents.own[t];
      const int64_t begin = std::max(done, own.begin);
      const int64_t wanted = std::max<int64_t>(own.end - begin, 0);
      own.end = done =
          std::min(begin + (ceil_divide(wanted, extents.grain) * extents.grain), bounds.end);
      Interval& lead_in = extents.lead_in[t];
      lead_in = hull(lead_in, {own.begin, begin});
      if (extents.grain > 1) {
        for (const Interval piece : pieces(extents, lead_in)) lead_in = hull(lead_in, piece);
      }
      extents.fresh.push_back({begin, done});
      most = std::max({most, own.size(), lead_in.size()});
    }
    extents.pitch_bytes =
        TensorType{dtype, convserve::extents(with_part(extents.bounds, {0, 1}))}.bytes();
    return most * extents.pitch_bytes;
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

  TaskCall call_on(const TaskCall& all, Interval part, Held held, size_t t) const {
    const Task& task = list_.tasks[all.task];
    const auto place = [&](const Placement& in_panel, const Placement& whole, const Box& box) {
      if (!is_buffered(whole.storage)) return part_of(in_panel, box);
      const Extents& extents = extents_.at(whole.storage);
      return part_within(list_.storage(whole), with_part(extents.bounds, (extents.*held)[t]), whole,
                         box);
    };
    const Box output = with_part(all.output.view.region, part);
    TaskCall call{.task = all.task, .output = place(all.output, task.output, output)};
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      call.inputs.push_back(all.inputs[i].transform([&](const Placement& input) {
        return place(input, task.inputs[i].value_or(input), box_read(task, i, output));
      }));
    }
    return call;
  }

  // A layer that needs its output's pixels evenly spaced takes a panel's rows one at a time.
  bool add_call(CacheTiling::Stage& stage, const TaskCall& all, Interval part, Held held,
                size_t t) {
    TaskCall call = call_on(all, part, held, t);
    if (checker_.has_kernel(call)) {
      stage.calls.push_back(std::move(call));
      return true;
    }
    const View& output = all.output.view;
    if (part.size() == 1 || output.region[3].size() == output.whole[3] ||
        extents_.at(all.output.storage).grain > 1) {
      return false;
    }
    return std::ranges::all_of(std::views::iota(part.begin, part.end), [&](int64_t row) {
      return add_call(stage, all, {row, row + 1}, held, t);
    });
  }

  bool add_calls(CacheTiling::Tile& tile, size_t t) {
    for (const TaskCall& call : chain_) {
      const Extents& extents = extents_.at(call.output.storage);
      for (const Interval piece : pieces(extents, extents.lead_in[t])) {
        // Channels are not outermost, so none can be kept.
        if (axis_ == 1 || !add_call(tile.lead_in, call, piece, &Extents::lead_in, t)) return false;
      }
      const Interval fresh = extents.fresh[t];
      if (fresh.size() > 0 && !add_call(tile.own, call, fresh, &Extents::own, t)) return false;
    }
    return true;
  }

  static void note_held(const Extents& extents, CacheTiling::Tile& tile, size_t t) {
    const int64_t pitch = extents.pitch_bytes;
    const int64_t first = extents.own[t].begin;
    tile.lead_in.held.push_back({extents.lead_in[t].begin * pitch});
    tile.own.held.push_back({first * pitch, (extents.fresh[t].begin - first) * pitch});
  }

  const TaskList& list_;
  std::span<const TaskCall> chain_;
  size_t axis_;
  size_t last_;
  KernelChecker& checker_;
  size_t count_ = 1;
  // Of each storage that the tasks write.
  std::map<size_t, Extents> extents_;
};

// The chain on some of its columns, with every offset moved into the panel's shifts. None if one of
// the tasks has nothing to compute there.
std::optional<std::vector<TaskCall>> calls_in_panel(const TaskList& list,
                                                    std::span<const TaskCall> chain,
                                                    Interval columns, TileAxis axis,
                                                    CacheTiling::Panel& panel) {
  const auto tasks = std::ranges::to<std::vector>(chain | std::views::transform(&TaskCall::task));
  std::vector<Box> boxes =
      boxes_written(list, tasks, kImageAxes, chain.back().output.view.region[2], columns);
  std::vector<TaskCall> calls;
  for (size_t t = 0; t < chain.size(); ++t) {
    if (is_empty(boxes[t])) return std::nullopt;
    if (axis == TileAxis::Rows) boxes[t][0] = {0, 1};
    TaskCall& call = calls.emplace_back(part_of(chain[t], list.tasks[tasks[t]], boxes[t]));
    std::vector<int64_t>& shifts = panel.shifts.emplace_back();
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      std::optional<Placement>& input = call.inputs[i];
      const int64_t start = chain[t].inputs[i].value_or(Placement{}).offset;
      shifts.push_back(input ? std::exchange(input->offset, 0) - start : 0);
    }
    shifts.push_back(std::exchange(call.output.offset, 0) - chain.back().output.offset);
  }
  return calls;
}

std::vector<CacheTiling::Buffer> buffers_of(std::span<const TaskCall> chain) {
  std::vector<CacheTiling::Buffer> buffers;
  for (const TaskCall& call : chain) {
    const size_t storage = call.output.storage;
    if (storage != chain.back().output.storage &&
        !std::ranges::contains(buffers, storage, &CacheTiling::Buffer::storage)) {
      buffers.push_back({storage});
    }
  }
  return buffers;
}

}  // namespace

int64_t row_grain(const Task& task, const DeviceTraits& traits) {
  const auto* conv = std::get_if<Conv>(&task.op);
  const bool suits_winograd = conv != nullptr && conv->window.kernel == Shape{3, 3} &&
                              conv->window.strides == Shape{1, 1} &&
                              task.inputs[1].value_or(Placement{}).view.whole[1] > 1;
  return suits_winograd ? traits.tile_rows * conv->window.dilations[0] : 1;
}

std::optional<CacheTiling> cut_into_tiles(const Graph& graph, const TaskList& list,
                                          std::span<const TaskCall> chain, const TileSize& size,
                                          const Device& device) {
  const Box& region = chain.back().output.view.region;
  CacheTiling tiling{.images = size.axis == TileAxis::Rows ? region[0].size() : 1,
                     .buffers = buffers_of(chain)};
  KernelChecker checker(graph, list, device);
  std::map<Index, size_t> patterns;
  for (int64_t first = region[3].begin; first < region[3].end;) {
    const Interval columns{first, first + std::min(size.width, region[3].end - first)};
    CacheTiling::Panel& panel = tiling.panels.emplace_back();
    const auto calls = calls_in_panel(list, chain, columns, size.axis, panel);
    if (!calls) return std::nullopt;
    KernelKey key = kernel_key(list, *calls);
    if (!key.serves_any_position) key.numbers.push_back(first);
    panel.pattern = patterns.try_emplace(key.numbers, patterns.size()).first->second;
    if (panel.pattern == tiling.patterns.size()) {
      auto tiles = TileCutter(list, *calls, size, device.traits(), checker).run(tiling.buffers);
      if (!tiles) return std::nullopt;
      tiling.patterns.push_back(std::move(*tiles));
    }
    first = columns.end;
  }
  return tiling;
}

Index tile_key(const TaskList& list, const TaskCall& call) {
  KernelKey key = kernel_key(list, std::span(&call, 1));
  const Index first = origin(call.output.view.region);
  key.numbers.append_range(key.serves_any_position ? Index{first[1]} : first);
  return std::move(key.numbers);
}

KernelRequest tile_request(const Graph& graph, const TaskList& list, const TaskCall& call) {
  KernelRequest request = kernel_request(graph, list, list.tasks[call.task].op, call);
  request.is_serial = true;
  return request;
}

}  // namespace convserve
