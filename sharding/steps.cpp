#include "sharding/steps.h"

#include <algorithm>

#include "backends/view_copies.h"
#include "base/error.h"
#include "sharding/strips.h"

namespace convserve {
namespace {

Place dense_place(size_t device, int64_t offset, const TensorType& type, const Box& box,
                  const AxisOrder& order) {
  return {
      device, kAbsent, offset, {type.dtype, type.shape, box, dense_strides(extents(box), order)}};
}

class StepWriter {
 public:
  StepWriter(const Schedule& schedule, const ScheduledPass& pass, size_t panel, const Band& band)
      : schedule_(schedule), graph_(schedule.graph), pass_(pass), panel_(panel), band_(band) {}

  std::vector<SplitStep> write(size_t n, size_t segment) && {
    const PassNode& node = pass_.nodes[n];
    const bool has_work = band_[n].fresh.size() > 0;
    for (size_t device = 0; device < pass_.devices; ++device) {
      if (columns(n, device).size() == 0) continue;
      if (!node.is_sink() && segment == node.segments.front()) unpark(n, device);
      if (has_work && node.role != PassRole::Exchange) {
        work({n, device, pass_.boxes(node, band_[n].fresh, columns(n, device))}, segment);
      }
    }
    if (has_work && node.role == PassRole::Exchange) exchange(n);
    if (segment == node.segments.back()) retire_sources(n);
    return std::move(steps_);
  }

 private:
  // A node's work on one device.
  struct Share {
    size_t node = 0;
    size_t device = 0;
    // What each of its tasks writes.
    std::vector<Box> boxes;
  };

  // An input or output of a call, and where that lies unless only tiles hold it.
  struct Located {
    Placement placement;
    std::optional<Place> place;
  };

  Interval columns(size_t n, size_t device) const {
    return pass_.nodes[n].columns[pass_.strip(panel_, device)];
  }

  const Buffers& buffers(size_t n, size_t device) const {
    return pass_.row_buffers[device].buffers[n];
  }

  Box box(size_t n, size_t device, Interval rows) const {
    return pass_.nodes[n].box(rows, columns(n, device));
  }

  // Some rows of a node, at the start of one of its buffers.
  Place rows_at(size_t n, size_t device, int64_t offset, Interval rows) const {
    const PassNode& node = pass_.nodes[n];
    return dense_place(device, schedule_.kept_bytes + offset, node.type, box(n, device, rows),
                       pass_.storages[node.storage].order);
  }

  Place row_buffer(size_t n, size_t device) const {
    return rows_at(n, device, buffers(n, device).row_buffer, band_[n].held());
  }

  void copy(size_t device, Place from, Place to, bool is_halo = false) {
    if (is_empty(to.view.region)) return;
    steps_.emplace_back(device, SplitStep::Copy{std::move(from), std::move(to), is_halo});
  }

  void unpark(size_t n, size_t device) {
    const std::optional<int64_t> parking = buffers(n, device).parking;
    const Interval old{band_[n].first, band_[n].fresh.begin};
    if (!parking || old.size() == 0) return;
    copy(device, rows_at(n, device, *parking, old),
         row_buffer(n, device).part(box(n, device, old)));
  }

  // After a row buffer's last reader, puts the rows that are still needed where the next band
  // looks.
  void retire(size_t n, size_t device) {
    const Interval kept = band_[n].kept();
    if (kept.size() == 0 || columns(n, device).size() == 0) return;
    const Place held = row_buffer(n, device);
    if (const std::optional<int64_t> parking = buffers(n, device).parking) {
      copy(device, held.part(box(n, device, kept)), rows_at(n, device, *parking, kept));
      return;
    }
    // In pieces no longer than the move, so that no copy overlaps itself.
    const int64_t shift = kept.begin - band_[n].first;
    const Place moved = rows_at(n, device, buffers(n, device).row_buffer, kept);
    for (int64_t row = kept.begin; shift > 0 && row < kept.end; row += shift) {
      const Box piece = box(n, device, {row, std::min(row + shift, kept.end)});
      copy(device, held.part(piece), moved.part(piece));
    }
  }

  void retire_sources(size_t n) {
    std::vector<size_t> retired;
    for (const Read& read : pass_.nodes[n].reads) {
      if (pass_.last_reader[read.node] != n || std::ranges::contains(retired, read.node)) continue;
      retired.push_back(read.node);
      for (size_t device = 0; device < pass_.devices; ++device) retire(read.node, device);
    }
  }

  const Task& task_of(const Share& share, size_t t) const {
    return pass_.tasks[pass_.nodes[share.node].tasks[t]];
  }

  // In a buffer of the arena that holds the box `held` of the placement's storage.
  Located in_buffer(const Share& share, int64_t start, const Box& held, const Placement& whole,
                    const Box& box) const {
    Placement part = part_within(pass_.storage(whole), held, whole, box);
    const int64_t offset = is_empty(box) ? 0 : part.offset * size_of(part.view.dtype);
    const Place place{share.device, kAbsent, schedule_.kept_bytes + start + offset, part.view};
    return {std::move(part), place};
  }

  Located in_row_buffer(const Share& share, size_t n, const Placement& whole,
                        const Box& box) const {
    const Box held = this->box(n, share.device, band_[n].held());
    return in_buffer(share, buffers(n, share.device).row_buffer, held, whole, box);
  }

  // For a tensor that only the node's own tasks use, or that is not held in a row buffer at all.
  Located elsewhere(const Share& share, const Placement& whole, const Box& box) const {
    const Storage& storage = pass_.storage(whole);
    for (size_t t = 0; storage.is_staging && t < share.boxes.size(); ++t) {
      if (task_of(share, t).output.storage != whole.storage) continue;
      return in_buffer(share, buffers(share.node, share.device).staging[t], share.boxes[t], whole,
                       box);
    }
    Located located{part_of(whole, box)};
    const View& view = located.placement.view;
    if (is_empty(box)) {
      located.place = Place{share.device, kAbsent, 0, view};
    } else if (storage.space == Space::Constant) {
      located.place =
          Place{share.device, storage.index, located.placement.offset * size_of(view.dtype), view};
    }
    return located;
  }

  Located output(const Share& share, size_t t) const {
    const Placement& whole = task_of(share, t).output;
    return whole.storage == pass_.nodes[share.node].storage
               ? in_row_buffer(share, share.node, whole, share.boxes[t])
               : elsewhere(share, whole, share.boxes[t]);
  }

  Located input(const Share& share, size_t t, size_t i) const {
    const PassNode& node = pass_.nodes[share.node];
    const Placement whole = task_of(share, t).inputs[i].value_or(Placement{});
    const Box wanted = is_empty(share.boxes[t]) ? Box(whole.view.rank())
                                                : box_read(task_of(share, t), i, share.boxes[t]);
    const auto read = std::ranges::find_if(
        node.reads, [&](const Read& each) { return each.task == t && each.input == i; });
    if (read == node.reads.end()) return elsewhere(share, whole, wanted);
    const Box held = read->axes.box(whole.view.whole, band_[read->node].held(),
                                    columns(read->node, share.device));
    if (!is_empty(wanted) && overlap(held, wanted) != wanted) {
      fail(Code::Internal, "the schedule does not give {} what it reads",
           graph_.nodes[node.value].description());
    }
    return in_row_buffer(share, read->node, whole, wanted);
  }

  static Place place_of(Located located) { return std::move(located.place).value_or(Place{}); }

  void work(const Share& share, size_t segment) {
    const PassNode& node = pass_.nodes[share.node];
    const auto& [first_task, task_count, tiles] = pass_.segments[segment];
    const size_t first = std::ranges::find(node.tasks, first_task) - node.tasks.begin();
    if (is_empty(share.boxes[first + task_count - 1])) return;
    if (node.role == PassRole::Load) {
      transfer(node, place_of(output(share, first)));
    } else if (node.is_sink() && segment == node.segments.back()) {
      node.role == PassRole::Save ? transfer(node, place_of(input(share, first, 0)))
                                  : reduce(share, first, segment);
    } else if (!tiles && is_plain_copy(task_of(share, first).op)) {
      rearrange(share, first);
    } else {
      compute(share, first, segment);
    }
  }

  void transfer(const PassNode& node, const Place& rows) {
    const Store& store = schedule_.stores[node.store];
    const bool loads = node.role == PassRole::Load;
    if (store.kind != Store::Kind::Kept) {
      loads ? steps_.emplace_back(rows.device, SplitStep::Load{node.store, rows})
            : steps_.emplace_back(rows.device, SplitStep::Save{node.store, rows});
      return;
    }
    for (size_t owner = 0; owner < pass_.devices; ++owner) {
      const Interval owned = kept_columns(graph_, store, owner, pass_.devices);
      const Box strip =
          store.axes.box(node.type.shape, store.axes.rows_of(whole_box(node.type.shape)), owned);
      const Box shared = overlap(strip, rows.view.region);
      if (owned.size() == 0 || is_empty(shared)) continue;
      const Place kept =
          dense_place(owner, store.offset, node.type, strip, store.order).part(shared);
      const Place part = rows.part(shared);
      copy(rows.device, loads ? kept : part, loads ? part : kept);
    }
  }

  void compute(const Share& share, size_t first, size_t segment) {
    SplitStep::Compute step{.segment = segment};
    for (const size_t task : pass_.segments[segment].task_numbers()) {
      const size_t t = first + step.calls.size();
      Located written = output(share, t);
      TaskCall& call = step.calls.emplace_back(TaskCall{.task = task, .output = written.placement});
      step.output = place_of(std::move(written));
      for (const std::optional<Placement>& whole : pass_.tasks[task].inputs) {
        std::optional<Located> read;
        if (whole) read = input(share, t, call.inputs.size());
        call.inputs.push_back(read ? std::optional(std::move(read->placement)) : std::nullopt);
        step.inputs.push_back(read ? std::move(read->place) : std::nullopt);
      }
    }
    steps_.emplace_back(share.device, std::move(step));
  }

  void rearrange(const Share& share, size_t t) {
    const Task& task = task_of(share, t);
    const Place to = place_of(output(share, t));
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      Place from = place_of(input(share, t, i));
      if (is_empty(from.view.region)) continue;
      const ViewCopy part = view_copy(task.op, i, from.view, to.view);
      from.byte_offset += part.source_offset * size_of(to.view.dtype);
      from.view = {to.view.dtype, to.view.whole, part.target, part.source_strides};
      copy(share.device, std::move(from), to.part(part.target));
    }
  }

  void reduce(const Share& share, size_t t, size_t segment) {
    const PassNode& node = pass_.nodes[share.node];
    Located read = input(share, t, 0);
    View& view = read.placement.view;
    const Box region = view.region;
    view.whole = extents(region);
    view.region = whole_box(view.whole);
    const TensorType type = partial_type(graph_.nodes[node.value].op, view.whole);
    const Place partial = dense_place(
        share.device, schedule_.kept_bytes + buffers(share.node, share.device).staging[t], type,
        whole_box(type.shape), schedule_.stores[node.store].order);
    const TaskCall call{node.tasks[t], {read.placement}, {.view = partial.view}};
    steps_.emplace_back(share.device,
                        SplitStep::Compute{segment, true, {call}, {read.place}, partial});
    steps_.emplace_back(share.device, SplitStep::Merge{node.store, partial, region});
  }

  // A reader waits until the owner has made the rows, and the owner until they have been read.
  void exchange(size_t n) {
    const size_t source = pass_.nodes[n].reads[0].node;
    const size_t devices = pass_.devices;
    std::vector<std::pair<size_t, size_t>> links;
    for (size_t reader = 0; reader < devices; ++reader) {
      for (size_t owner = 0; owner < devices; ++owner) {
        if (overlap(columns(n, reader), columns(source, owner)).size() > 0) {
          links.emplace_back(reader, owner);
        }
      }
    }
    const auto fetch = [&](size_t reader, size_t owner) {
      const Box shared =
          pass_.nodes[n].box(band_[n].fresh, overlap(columns(n, reader), columns(source, owner)));
      copy(reader, row_buffer(source, owner).part(shared), row_buffer(n, reader).part(shared),
           reader != owner);
    };
    const auto [halos, end] =
        std::ranges::stable_partition(links, [](auto link) { return link.first == link.second; });
    const auto signal_once = [&](size_t first_event, size_t std::pair<size_t, size_t>::* side) {
      for (size_t device = 0; device < devices; ++device) {
        if (std::ranges::contains(halos, end, device, side)) {
          steps_.emplace_back(device, SplitStep::Signal{first_event + device});
        }
      }
    };
    signal_once(0, &std::pair<size_t, size_t>::second);
    for (const auto& [reader, owner] : links) {
      if (reader != owner) steps_.emplace_back(reader, SplitStep::Wait{owner});
      fetch(reader, owner);
    }
    signal_once(devices, &std::pair<size_t, size_t>::first);
    for (auto link = halos; link != end; ++link) {
      steps_.emplace_back(link->second, SplitStep::Wait{devices + link->first});
    }
  }

  const Schedule& schedule_;
  const Graph& graph_;
  const ScheduledPass& pass_;
  const size_t panel_;
  const Band& band_;
  std::vector<SplitStep> steps_;
};

}  // namespace

Place Place::part(const Box& box) const {
  Place result = *this;
  result.byte_offset += view.offset_of(origin(box)) * size_of(view.dtype);
  result.view.region = box;
  return result;
}

int64_t Place::byte_span() const { return view.span() * size_of(view.dtype); }

std::vector<SplitStep> steps_for(const Schedule& schedule, const ScheduledPass& pass, size_t panel,
                                 const Band& band, size_t node, size_t segment) {
  return StepWriter(schedule, pass, panel, band).write(node, segment);
}

void for_each_kind_of_compute(const Schedule& schedule, const ScheduledPass& pass,
                              const std::function<bool(const Segment&)>& is_wanted,
                              const std::function<void(const SplitStep::Compute&)>& function) {
  const auto visit = [&](const Band& band, size_t node, size_t segment) {
    for (size_t panel = 0; panel < pass.panels; ++panel) {
      for (const SplitStep& step : steps_for(schedule, pass, panel, band, node, segment)) {
        if (const auto* compute = std::get_if<SplitStep::Compute>(&step.action)) function(*compute);
      }
    }
  };
  for (const Survey::Example& example : pass.survey.examples) {
    for (const size_t n : example.nodes) {
      const PassNode& node = pass.nodes[n];
      if (node.role != PassRole::Compute && node.role != PassRole::Reduce) continue;
      for (const size_t segment : node.segments) {
        if (is_wanted(pass.segments[segment])) visit(example.band, n, segment);
      }
    }
  }
}

}  // namespace convserve
