#include "sharding/segments.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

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
  // Whether all of its views can be cut along rows and columns, and along channels, in one way.
  bool has_rows = true;
  bool has_channels = true;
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
  // For tiles of rows.
  std::vector<Reach> column_reaches;
};

bool keeps_images_apart(const Op& op) {
  if (const auto* pad = std::get_if<Pad>(&op)) return pad->before[0] == 0;
  if (const auto* resize = std::get_if<Resize>(&op)) return resize->axes[0].is_unchanged();
  return is_any_of<Identity, Conv, ConvTranspose, Pool, Unary, Binary, ScaleShift, Quantize,
                   Dequantize, Lookup>(op);
}

// Parts of a Concat are cut by the same rows and columns.
bool have_one_grid(const View& a, const View& b) {
  return a.whole[2] == b.whole[2] && a.whole[3] == b.whole[3];
}

// Each of its regions may need a kernel of its own.
bool depends_on_position(const Op& op) { return is_any_of<Pad, Resize>(op); }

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
  SegmentChooser(const Graph& graph, const TaskList& list, const Device& device,
                 const CoreTraits& cores, std::span<const BandShare> shares)
      : graph_(graph),
        list_(list),
        device_(device),
        cores_(cores),
        shares_(shares),
        users_(list.storages.size()) {
    for (size_t i = 0; i < list.tasks.size(); ++i) {
      const Task& task = list.tasks[i];
      Users& written = note_view(task.output);
      written.first_writer = std::min(written.first_writer, i);
      written.last_writer = i;
      for (const std::optional<Placement>& input : task.inputs) {
        if (!input) continue;
        Users& read = note_view(*input);
        read.first_reader = std::min(read.first_reader, i);
        read.last_reader = i;
      }
      const bool is_tileable = can_tile(i);
      for (const TileAxis axis : {TileAxis::Rows, TileAxis::Channels}) {
        outlines_[axis].push_back(is_tileable ? outline(task, axis) : std::nullopt);
      }
    }
  }

  // By dynamic programming: the best segments for the tasks before each one.
  std::vector<Segment> run() && {
    const size_t count = list_.tasks.size();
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
      const TileSize& size = best_[end].tiles.size;
      if (chain.task_count > 1 &&
          (is_banded() || cut_into_tiles(graph_, list_, chain.whole_calls(list_), size, device_))) {
        chain.tiles = size;
        segments.push_back(chain);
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

  // Of a buffer, in its own rows or columns.
  struct Need {
    double halo = 0;
    double lead_in = 0;
  };
  // What a chain reads, and may come to write. None for what it cannot hold a part of.
  using Needs = std::map<size_t, std::optional<Need>>;

  bool is_banded() const { return !shares_.empty(); }
  BandShare share_of(size_t storage) const { return is_banded() ? shares_[storage] : BandShare{}; }

  Users& note_view(const Placement& placement) {
    Users& users = users_[placement.storage];
    const View& view = placement.view;
    const Storage& storage = list_.storage(placement);
    const View all = storage.view();
    if (view.rank() != kImageRank || all.rank() != kImageRank || storage.space != Space::Arena) {
      users.has_rows = users.has_channels = false;
      return users;
    }
    const auto agrees = [&](size_t axis) {
      return view.whole[axis] == all.whole[axis] &&
             (view.whole[axis] == 1 || view.strides[axis] == all.strides[axis]);
    };
    // Tiles keep rows by moving them, so an image's rows must be outermost.
    const bool has_rows_first = all.strides[2] == all.whole[1] * all.whole[3];
    users.has_rows = users.has_rows && has_rows_first && agrees(0) && agrees(2) && agrees(3);
    users.has_channels = users.has_channels && view.whole == all.whole &&
                         view.strides == all.strides &&
                         view.is_dense(channels_last_order(kImageRank));
    return users;
  }

  bool can_tile_in_bands(const Task& task) const {
    const Storage& written = list_.storage(task.output);
    return written.axes == kImageAxes && !written.is_staging && !list_.meets_a_store(task) &&
           task.output.view.whole[0] == 1 && !depends_on_position(task.op);
  }

  bool can_tile(size_t index) const {
    const Task& task = list_.tasks[index];
    const View& output = task.output.view;
    const auto has_other_images = [&](const std::optional<Placement>& input) {
      return is_any_of<Pad>(task.op) && input && input->view.whole[0] != output.whole[0];
    };
    if (output.rank() != kImageRank || output.whole[2] == 1 ||
        (output.dtype != DType::Float32 && output.dtype != DType::UInt8) ||
        !keeps_images_apart(task.op) || has_other_images(task.inputs[0]) ||
        (is_banded() && !can_tile_in_bands(task))) {
      return false;
    }
    const TaskCall call = is_banded() ? sample_band(list_, task) : whole_call(list_, index);
    return device_.takes_strides(kernel_request(graph_, list_, task.op, call));
  }

  std::optional<TaskOutline> outline(const Task& task, TileAxis axis) const {
    const Shape& shape = task.output.view.whole;
    const size_t index = std::to_underlying(axis);
    const int64_t grain = row_grain(task, device_.traits());
    if (axis == TileAxis::Channels &&
        (is_banded() || grain > 1 || is_any_of<ConvTranspose>(task.op))) {
      return std::nullopt;
    }
    const ValueId weights = task.is_copy() ? kAbsent : weights_of(graph_, task.node);
    const Speed& speed = device_.traits().speed;
    const auto bytes = static_cast<double>(TensorType{task.output.view.dtype, shape}.bytes());
    const double products = task.is_copy() ? 0 : speed.seconds_to_multiply(graph_, task.node);
    // A tensor in the cache is several times as quick as one in memory.
    const double seconds = products + (bytes / speed.bytes_per_second / 4);
    const BandShare share = share_of(task.output.storage);
    TaskOutline result{
        {.seconds = seconds * cores_.threads * share.rows * share.columns,
         .weight_bytes =
             weights == kAbsent ? 0 : static_cast<double>(graph_.nodes[weights].type.bytes()),
         .length = static_cast<double>(shape[index]) * share.rows,
         .pixels = static_cast<double>(shape[3]) * share.columns,
         .grain = grain}};
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      const std::optional<Placement>& input = task.inputs[i];
      if (!input || list_.storage(*input).space == Space::Constant) continue;
      const Reach& reach = result.reaches.emplace_back(reach_of(task, i, *input, index));
      if (reach.scale == 0) result.step.shared_bytes += reach.bytes;
      if (axis == TileAxis::Rows && shape[3] > 1) {
        result.column_reaches.push_back(reach_of(task, i, *input, 3));
      }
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
    const Placement& last = list_.tasks[end - 1].output;
    ChainOutline chain{
        .axis = axis, .is_banded = is_banded(), .can_have_panels = axis == TileAxis::Rows};
    Needs needs;
    Needs column_needs;
    std::set<size_t> buffered;
    size_t first_writer = end;
    double seconds = 0;
    for (size_t length = 1; length <= std::min<size_t>(end, kLongestChain); ++length) {
      const size_t first = end - length;
      const std::optional<TaskOutline>& task = outlines_[axis][first];
      const Placement& output = list_.tasks[first].output;
      if (!task || output.view.whole[0] != last.view.whole[0]) return;
      if (axis == TileAxis::Rows) chain.images = last.view.whole[0];
      ChainOutline::Step& step = chain.steps.emplace_back(task->step);
      if (output.storage != last.storage) {
        const std::optional<Need>& need = needs[output.storage];
        if (!need || !can_buffer(output.storage, end, axis)) return;
        const auto grain = static_cast<double>(step.grain);
        step.lead_in = std::ceil(need->lead_in / grain) * grain;
        if (buffered.insert(output.storage).second) add_buffer(chain, output, need->halo);
        first_writer = std::min(first_writer, users_[output.storage].first_writer);
      } else if (!have_one_grid(output.view, last.view) ||
                 step.length != chain.steps.front().length) {
        return;
      }
      add_columns(chain, *task, list_.tasks[first], output.storage == last.storage, column_needs);
      seconds += step.seconds / cores_.threads;
      add_needs(task->reaches, step.lead_in, axis, needs);
      if (needs.contains(last.storage) || seconds > kLongestStepSeconds) return;
      if (!buffered.empty() && first_writer >= first) consider(chain, first, end);
    }
  }

  void consider(const ChainOutline& chain, size_t first, size_t end) {
    const TileChoice tiles = choose_tiles(chain, cores_);
    const double saved = best_[first].seconds_saved + tiles.seconds_saved;
    if (tiles.seconds_saved > 0 && saved > best_[end].seconds_saved)
      best_[end] = {first, saved, tiles};
  }

  // What panels would mean for the chain's newest step.
  static void add_columns(ChainOutline& chain, const TaskOutline& outline, const Task& task,
                          bool writes_the_result, Needs& needs) {
    ChainOutline::Step& step = chain.steps.back();
    const std::optional<Need> need = writes_the_result ? Need{} : needs[task.output.storage];
    const auto grain = static_cast<double>(step.grain);
    step.column_halo = std::ceil(need.value_or(Need{}).lead_in / grain) * grain;
    // Such a step takes a panel's rows one at a time, which does not suit a coarser grain.
    step.meets_whole_rows = writes_the_result || outline.reaches.size() > 1;
    if (!need || (step.grain > 1 && step.meets_whole_rows) || depends_on_position(task.op)) {
      chain.can_have_panels = false;
    }
    add_needs(outline.column_reaches, step.column_halo, chain.axis, needs);
  }

  // For the output of the chain's newest step.
  void add_buffer(ChainOutline& chain, const Placement& output, double halo) const {
    const ChainOutline::Step& step = chain.steps.back();
    const BandShare share = share_of(output.storage);
    const auto bytes = static_cast<double>(list_.storage(output).type.bytes());
    chain.buffers.push_back({bytes * share.rows * share.columns, step.length,
                             halo + static_cast<double>(step.grain) - 1});
  }

  static void add_needs(const std::vector<Reach>& reaches, double lead_in, TileAxis axis,
                        Needs& needs) {
    for (const Reach& reach : reaches) {
      std::optional<Need>& need = needs.try_emplace(reach.storage, Need{}).first->second;
      const bool is_one_to_one = reach.scale == 1 && reach.halo == 0;
      if (reach.scale == 0 || (axis == TileAxis::Channels && !is_one_to_one)) need.reset();
      if (!need) continue;
      need->halo = std::max(need->halo, reach.halo);
      need->lead_in = std::max(need->lead_in, (lead_in * reach.scale) + reach.halo);
    }
  }

  const Graph& graph_;
  const TaskList& list_;
  const Device& device_;
  const CoreTraits& cores_;
  std::span<const BandShare> shares_;
  std::vector<Users> users_;
  // For each task; none if it cannot be cut along that axis.
  std::map<TileAxis, std::vector<std::optional<TaskOutline>>> outlines_;
  std::vector<Best> best_;
};

}  // namespace

std::vector<TaskCall> Segment::whole_calls(const TaskList& list) const {
  std::vector<TaskCall> calls;
  for (const size_t task : task_numbers()) calls.push_back(whole_call(list, task));
  return calls;
}

double Segment::seconds(const Graph& graph, const TaskList& list, const Speed& speed) const {
  double total = 0;
  for (const Task& task : tasks_in(list)) {
    if (!task.is_copy()) total += speed.seconds_for(graph, task.node);
  }
  return total;
}

std::vector<Segment> untiled_segments(const TaskList& list) {
  std::vector<Segment> segments(list.tasks.size());
  for (size_t i = 0; i < segments.size(); ++i) segments[i].first_task = i;
  return segments;
}

std::vector<Segment> choose_segments(const Graph& graph, const TaskList& list, const Device& device,
                                     std::span<const BandShare> shares) {
  const std::optional<CoreTraits>& cores = device.traits().cores;
  return cores ? SegmentChooser(graph, list, device, *cores, shares).run() : untiled_segments(list);
}

}  // namespace convserve
