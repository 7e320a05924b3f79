#include "sharding/segments.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "sharding/split_schedule.h"
#include "sharding/tile_cost.h"

namespace convserve {
namespace {

constexpr size_t kLongestChain = 16;
constexpr size_t kImageRank = 4;

// The tasks that use a storage.
struct Users {
  size_t first_writer = SIZE_MAX;
  size_t last_writer = 0;
  size_t first_reader = SIZE_MAX;
  size_t last_reader = 0;
  // Whether all of its views can be cut along rows, and along channels, in one way.
  bool has_rows = true;
  bool has_channels = true;
  std::optional<View> first_view;
};

// How a task reads one input along an axis.
struct Reach {
  size_t storage = 0;
  double bytes = 0;
  // Inputs for each output, and how many more a part of the output reads than that accounts for.
  // The scale is zero if any part reads the same.
  double scale = 0;
  double halo = 0;
};

struct TaskOutline {
  ChainOutline::Step step;
  std::vector<Reach> reaches;
};

bool keeps_images_apart(const Op& op) {
  if (const auto* pad = std::get_if<Pad>(&op)) return pad->before[0] == 0;
  if (const auto* resize = std::get_if<Resize>(&op)) return resize->axes[0].is_unchanged();
  return is_any_of<Identity, Conv, ConvTranspose, Pool, Unary, Binary, ScaleShift, Quantize,
                   Dequantize, Lookup>(op);
}

Reach reach_of(const Task& task, size_t input, const Placement& read, size_t axis) {
  Reach reach{read.storage,
              static_cast<double>(TensorType{read.view.dtype, read.view.whole}.bytes())};
  if (read.view.rank() != kImageRank) return reach;
  Box box = whole_box(task.output.view.whole);
  const int64_t length = box[axis].end;
  box[axis].end = length / 2;
  const Interval before = box_read(task, input, box)[axis];
  box[axis] = {length / 2, length};
  const Interval after = box_read(task, input, box)[axis];
  if (before == after) return reach;
  reach.scale = static_cast<double>(read.view.whole[axis]) / static_cast<double>(length);
  reach.halo = static_cast<double>(std::max<int64_t>(before.end - after.begin, 0));
  return reach;
}

class SegmentChooser {
 public:
  SegmentChooser(const Graph& graph, const Schedule& schedule, const Device& device,
                 const CoreTraits& cores)
      : graph_(graph),
        schedule_(schedule),
        device_(device),
        cores_(cores),
        users_(schedule.storages.size()) {
    for (size_t i = 0; i < schedule.tasks.size(); ++i) {
      const Task& task = schedule.tasks[i];
      Users& written = note_view(task.output);
      written.first_writer = std::min(written.first_writer, i);
      written.last_writer = i;
      for (const std::optional<Placement>& input : task.inputs) {
        if (!input) continue;
        Users& read = note_view(*input);
        read.first_reader = std::min(read.first_reader, i);
        read.last_reader = i;
      }
      const bool is_tileable = can_tile(task);
      for (const TileAxis axis : {TileAxis::Rows, TileAxis::Channels}) {
        outlines_[axis].push_back(is_tileable ? outline(task, axis) : std::nullopt);
      }
    }
  }

  // By dynamic programming: the best segments for the tasks before each one.
  std::vector<Segment> run() && {
    const size_t count = schedule_.tasks.size();
    best_.resize(count + 1);
    for (size_t end = 1; end <= count; ++end) {
      best_[end] = {end - 1, best_[end - 1].seconds_saved};
      try_chains_before(end, TileAxis::Rows);
      try_chains_before(end, TileAxis::Channels);
    }
    std::vector<Segment> segments;
    for (size_t end = count; end > 0; end = best_[end].first) {
      const size_t first = best_[end].first;
      Segment chain{first, end - first};
      if (chain.task_count > 1) chain.tiling = try_tiles(chain, best_[end].tiles);
      if (chain.tiling) {
        segments.push_back(std::move(chain));
        continue;
      }
      for (size_t i = end; i-- > first;) segments.push_back({i});
    }
    std::ranges::reverse(segments);
    return segments;
  }

 private:
  struct Best {
    // Of the last segment.
    size_t first = 0;
    double seconds_saved = 0;
    TileChoice tiles;
  };

  // Of a buffer, in its own rows.
  struct Need {
    double halo = 0;
    double lead_in = 0;
  };

  Users& note_view(const Placement& placement) {
    Users& users = users_[placement.storage];
    const View& view = placement.view;
    const View& first = users.first_view ? *users.first_view : users.first_view.emplace(view);
    const Storage& storage = schedule_.storages[placement.storage];
    if (view.rank() != kImageRank || first.rank() != kImageRank || storage.space != Space::Arena) {
      users.has_rows = users.has_channels = false;
      return users;
    }
    View row = view;
    row.region[0] = row.region[2] = {0, 1};
    const int64_t pitch = view.strides[2];
    users.has_rows = users.has_rows && view.whole[2] == first.whole[2] &&
                     pitch == first.strides[2] && std::ranges::min(view.strides) >= 0 &&
                     placement.offset + row.span() <= pitch &&
                     (view.whole[0] == 1 || view.strides[0] == view.whole[2] * pitch) &&
                     storage.bytes == view.whole[0] * view.whole[2] * pitch * size_of(view.dtype);
    users.has_channels = users.has_channels && view.whole == first.whole &&
                         view.is_dense(channels_last_order(kImageRank)) &&
                         storage.bytes == TensorType{view.dtype, view.whole}.bytes();
    return users;
  }

  bool can_tile(const Task& task) const {
    const View& output = task.output.view;
    const auto has_other_images = [&](const std::optional<Placement>& input) {
      return is_any_of<Pad>(task.op) && input && input->view.whole[0] != output.whole[0];
    };
    return output.rank() == kImageRank &&
           (output.dtype == DType::Float32 || output.dtype == DType::UInt8) &&
           output.whole[2] > 1 && keeps_images_apart(task.op) &&
           !has_other_images(task.inputs[0]) &&
           device_.takes_strides(kernel_request(graph_, schedule_, task));
  }

  std::optional<TaskOutline> outline(const Task& task, TileAxis axis) const {
    const Shape& shape = task.output.view.whole;
    const size_t index = std::to_underlying(axis);
    const int64_t grain = row_grain(task, device_.traits());
    if (axis == TileAxis::Channels && (grain > 1 || is_any_of<ConvTranspose>(task.op))) {
      return std::nullopt;
    }
    const bool is_copy = is_any_of<Identity>(task.op);
    const ValueId weights = is_copy ? kAbsent : weights_of(graph_, task.node);
    const Speed& speed = device_.traits().speed;
    const auto bytes = static_cast<double>(TensorType{task.output.view.dtype, shape}.bytes());
    const double products = is_copy ? 0 : speed.seconds_to_multiply(graph_, task.node);
    // A tensor in the cache is several times as quick as one in memory.
    const double seconds = products + (bytes / speed.bytes_per_second / 4);
    TaskOutline result{
        {.seconds = seconds * cores_.threads,
         .weight_bytes =
             weights == kAbsent ? 0 : static_cast<double>(graph_.nodes[weights].type.bytes()),
         .length = static_cast<double>(shape[index]),
         .pixels = static_cast<double>(shape[3]),
         .grain = grain}};
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      const std::optional<Placement>& input = task.inputs[i];
      if (!input || schedule_.storages[input->storage].space == Space::Constant) continue;
      const Reach& reach = result.reaches.emplace_back(reach_of(task, i, *input, index));
      if (reach.scale == 0) result.step.shared_bytes += reach.bytes;
    }
    return result;
  }

  // Whether the storage can be a buffer of a chain that ends before `end`.
  bool can_buffer(size_t storage, size_t end, TileAxis axis) const {
    const Users& users = users_[storage];
    return (axis == TileAxis::Rows ? users.has_rows : users.has_channels) &&
           users.last_writer < users.first_reader && users.last_reader < end;
  }

  // Adds one task after another to the front, for as long as that leaves a chain.
  void try_chains_before(size_t end, TileAxis axis) {
    const Placement& last = schedule_.tasks[end - 1].output;
    ChainOutline chain{.axis = axis};
    // What the chain reads, and may come to write. None for what it cannot hold a part of.
    std::map<size_t, std::optional<Need>> needs;
    std::set<size_t> buffered;
    size_t first_writer = end;
    double seconds = 0;
    for (size_t length = 1; length <= std::min<size_t>(end, kLongestChain); ++length) {
      const size_t first = end - length;
      const std::optional<TaskOutline>& task = outlines_[axis][first];
      const Placement& output = schedule_.tasks[first].output;
      if (!task || output.view.whole[0] != last.view.whole[0]) return;
      if (axis == TileAxis::Rows) chain.images = last.view.whole[0];
      ChainOutline::Step& step = chain.steps.emplace_back(task->step);
      if (output.storage != last.storage) {
        const std::optional<Need>& need = needs[output.storage];
        if (!need || !can_buffer(output.storage, end, axis)) return;
        const auto grain = static_cast<double>(step.grain);
        step.lead_in = std::ceil(need->lead_in / grain) * grain;
        if (buffered.insert(output.storage).second) {
          chain.buffers.push_back({static_cast<double>(schedule_.storages[output.storage].bytes),
                                   step.length, need->halo + grain - 1});
        }
        first_writer = std::min(first_writer, users_[output.storage].first_writer);
      } else if (step.length != chain.steps.front().length) {
        return;
      }
      seconds += step.seconds / cores_.threads;
      add_needs(*task, step, axis, needs);
      if (needs.contains(last.storage) || seconds > kLongestStepSeconds) return;
      if (buffered.empty() || first_writer < first) continue;
      const TileChoice tiles = choose_tiles(chain, cores_);
      const double saved = best_[first].seconds_saved + tiles.seconds_saved;
      if (tiles.seconds_saved > 0 && saved > best_[end].seconds_saved) {
        best_[end] = {first, saved, tiles};
      }
    }
  }

  static void add_needs(const TaskOutline& task, const ChainOutline::Step& step, TileAxis axis,
                        std::map<size_t, std::optional<Need>>& needs) {
    for (const Reach& reach : task.reaches) {
      std::optional<Need>& need = needs.try_emplace(reach.storage, Need{}).first->second;
      const bool is_one_to_one = reach.scale == 1 && reach.halo == 0;
      if (reach.scale == 0 || (axis == TileAxis::Channels && !is_one_to_one)) need.reset();
      if (!need) continue;
      need->halo = std::max(need->halo, reach.halo);
      need->lead_in = std::max(need->lead_in, (step.lead_in * reach.scale) + reach.halo);
    }
  }

  // None if the device has no kernel for one of the regions.
  std::optional<Tiling> try_tiles(const Segment& chain, const TileChoice& choice) const {
    const std::span<const Task> tasks = chain.tasks_in(schedule_);
    Tiling tiling = cut_into_tiles(tasks, choice.axis, choice.count, choice.unit, device_.traits());
    std::set<Index> asked;
    const auto has_kernel = [&](const Tiling::Call& call) {
      return !asked.insert(kernel_key(tasks, call)).second ||
             device_.takes_strides(kernel_request(graph_, schedule_, tasks[call.task], call));
    };
    for (const Tiling::Tile& tile : tiling.tiles) {
      const bool keeps_channels = choice.axis == TileAxis::Channels && !tile.lead_in.calls.empty();
      if (keeps_channels || !std::ranges::all_of(tile.lead_in.calls, has_kernel) ||
          !std::ranges::all_of(tile.own.calls, has_kernel)) {
        return std::nullopt;
      }
    }
    return tiling;
  }

  const Graph& graph_;
  const Schedule& schedule_;
  const Device& device_;
  const CoreTraits& cores_;
  std::vector<Users> users_;
  // For each task; none if it cannot be cut along that axis.
  std::map<TileAxis, std::vector<std::optional<TaskOutline>>> outlines_;
  std::vector<Best> best_;
};

}  // namespace

std::vector<Segment> untiled_segments(const Schedule& schedule) {
  std::vector<Segment> segments(schedule.tasks.size());
  for (size_t i = 0; i < segments.size(); ++i) segments[i].first_task = i;
  return segments;
}

std::vector<Segment> choose_segments(const Graph& graph, const Schedule& schedule,
                                     const Device& device) {
  const std::optional<CoreTraits>& cores = device.traits().cores;
  return cores ? SegmentChooser(graph, schedule, device, *cores).run() : untiled_segments(schedule);
}

}  // namespace convserve
