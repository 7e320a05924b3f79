#include "sharding/steps.h"

#include <algorithm>

#include "backends/view_copies.h"
#include "base/error.h"
#include "sharding/passes.h"

namespace convserve {
namespace {

using Role = PassNode::Role;

Place dense_place(size_t device, int64_t offset, const TensorType& type, const Box& box,
                  const AxisOrder& order) {
  return {
      device, kAbsent, offset, {type.dtype, type.shape, box, dense_strides(extents(box), order)}};
}

class StepWriter {
 public:
  StepWriter(const SplitSchedule& schedule, const ScheduledPass& pass, size_t panel,
             const Band& band)
      : schedule_(schedule), graph_(schedule.graph), pass_(pass), panel_(panel), band_(band) {}

  std::vector<SplitStep> write(size_t n) && {
    const PassNode& node = pass_.nodes[n];
    const bool has_work = band_[n].fresh.size() > 0;
    for (size_t device = 0; device < pass_.devices; ++device) {
      if (columns(n, device).size() == 0) continue;
      if (!node.is_sink()) unpark(n, device);
      if (has_work) work(n, device);
    }
    if (has_work && node.role == Role::Exchange) exchange(n);
    std::vector<size_t> retired;
    for (const Read& read : node.reads) {
      if (!read.node) continue;
      const size_t source = *read.node;
      if (pass_.last_reader[source] != n || std::ranges::contains(retired, source)) continue;
      retired.push_back(source);
      for (size_t device = 0; device < pass_.devices; ++device) retire(source, device);
    }
    return std::move(steps_);
  }

 private:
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
                       node.order);
  }

  Place row_buffer(size_t n, size_t device) const {
    return rows_at(n, device, buffers(n, device).row_buffer, band_[n].held());
  }

  Place fresh(size_t n, size_t device) const {
    return row_buffer(n, device).part(box(n, device, band_[n].fresh));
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

  void work(size_t n, size_t device) {
    const PassNode& node = pass_.nodes[n];
    switch (node.role) {
      case Role::Load: transfer(node, fresh(n, device)); break;
      case Role::Save: transfer(node, operand(n, 0, device)); break;
      case Role::Reduce: reduce(n, device); break;
      case Role::Compute:
        is_plain_copy(graph_.nodes[node.value].op) ? rearrange(n, device) : compute(n, device);
        break;
      case Role::Exchange: break;
    }
  }

  void transfer(const PassNode& node, const Place& rows) {
    const Store& store = schedule_.stores[node.store];
    const bool loads = node.role == Role::Load;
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

  // The box that the node's fresh rows read, laid out as its kernel needs.
  Place operand(size_t n, size_t i, size_t device) {
    const PassNode& node = pass_.nodes[n];
    const Read& read = node.reads[i];
    const TensorType& type = graph_.nodes[read.value].type;
    const Box wanted = box_read(graph_, node, i, box(n, device, band_[n].fresh));
    const AxisOrder order = read.order.value_or(row_major_order(wanted.size()));
    if (is_empty(wanted)) return dense_place(device, 0, type, wanted, order);

    const Place held = read.node ? row_buffer(*read.node, device)
                                 : Place{device, read.value, 0, View::row_major(type)};
    Place place = held.part(wanted);
    if (read.is_staged) {
      const int64_t offset = schedule_.kept_bytes + buffers(n, device).staged_inputs[i];
      const Place staged = dense_place(device, offset, type, wanted, order);
      copy(device, std::exchange(place, staged), staged);
    }
    if (overlap(held.view.region, wanted) != wanted ||
        (read.order && !place.view.is_dense(order))) {
      fail(Code::Internal, "the schedule does not give {} what it reads",
           graph_.nodes[node.value].description());
    }
    return place;
  }

  Place staged_output(size_t n, size_t device, const TensorType& type, const Box& region) const {
    return dense_place(device, schedule_.kept_bytes + buffers(n, device).staged_output, type,
                       region, pass_.nodes[n].staging.value_or(AxisOrder{}));
  }

  void compute(size_t n, size_t device) {
    const PassNode& node = pass_.nodes[n];
    const Place rows = fresh(n, device);
    const Place output =
        node.staging ? staged_output(n, device, node.type, rows.view.region) : rows;
    SplitStep::Compute step{.node = node.value, .output = output};
    for (size_t i = 0; i < node.reads.size(); ++i) {
      step.inputs.push_back(node.reads[i].value == kAbsent ? std::nullopt
                                                           : std::optional(operand(n, i, device)));
    }
    steps_.emplace_back(device, std::move(step));
    if (node.staging) copy(device, output, rows);
  }

  void rearrange(size_t n, size_t device) {
    const PassNode& node = pass_.nodes[n];
    const Place rows = fresh(n, device);
    for (size_t i = 0; i < node.reads.size(); ++i) {
      Place from = operand(n, i, device);
      if (is_empty(from.view.region)) continue;
      const ViewCopy part = view_copy(graph_.nodes[node.value].op, i, from.view, rows.view);
      from.byte_offset += part.source_offset * size_of(node.type.dtype);
      from.view = {node.type.dtype, node.type.shape, part.target, part.source_strides};
      copy(device, std::move(from), rows.part(part.target));
    }
  }

  void reduce(size_t n, size_t device) {
    const PassNode& node = pass_.nodes[n];
    Place input = operand(n, 0, device);
    const Box region = input.view.region;
    input.view.whole = extents(region);
    input.view.region = whole_box(input.view.whole);
    const TensorType type = partial_type(graph_.nodes[node.value].op, input.view.whole);
    const Place partial = staged_output(n, device, type, whole_box(type.shape));
    steps_.emplace_back(device, SplitStep::Compute{node.value, true, {input}, partial});
    steps_.emplace_back(device, SplitStep::Merge{node.store, partial, region});
  }

  // A reader waits until the owner has made the rows, and the owner until they have been read.
  void exchange(size_t n) {
    const size_t source = pass_.nodes[n].reads[0].node.value_or(0);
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

  const SplitSchedule& schedule_;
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

std::vector<SplitStep> steps_for(const SplitSchedule& schedule, const ScheduledPass& pass,
                                 size_t panel, const Band& band, size_t node) {
  return StepWriter(schedule, pass, panel, band).write(node);
}

}  // namespace convserve
