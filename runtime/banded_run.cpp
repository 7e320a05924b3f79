#include <algorithm>
#include <cstring>
#include <deque>

#include "runtime/pass_run.h"

namespace convserve {
namespace {

using Kind = Store::Kind;

class BandedRun : public PassRun {
 public:
  BandedRun(const BandedPass& banded, size_t number, RunState& state)
      : banded_(banded),
        number_(number),
        state_(state),
        schedule_(state.program.schedule),
        pass_(schedule_.passes[number]),
        events_(2 * pass_.devices) {}

  Run::State poll(const Wake& wake) override {
    // In the order of issue, so that the sums do not depend on which device was quicker.
    for (const Partial& partial : std::exchange(partials_, {})) {
      state_.statistics.at(partial.step.store)
          .merge(partial.step.box, partial.step.partial.view, partial.values.data());
    }
    running_kernels_.clear();
    report_finished_rows();
    if ((!cursor_ || node_ == pass_.nodes.size()) && !next_band()) return Run::State::Done;
    const bool has_started = node_ > 0 || segment_ > 0;
    return has_started || can_start_band(wake) ? Run::State::Ready : Run::State::Waiting;
  }

  void issue_steps(double seconds, Streams streams) override {
    int64_t bands_left = bands_per_turn();
    do {
      seconds = advance_in_band(seconds, streams);
      if (node_ < pass_.nodes.size()) return;
      note_finished_rows();
      if (--bands_left == 0 || seconds <= 0 || !cursor_->next()) return;
      node_ = 0;
    } while (can_start_band({}));
  }

  double progress() const override {
    if (!cursor_) return 0;
    return (static_cast<double>(panel_) + cursor_->progress()) / static_cast<double>(pass_.panels);
  }

 private:
  struct Partial {
    SplitStep::Merge step;
    std::vector<double> values;
  };

  Device& device(size_t index) const { return *state_.plan.shares[index].device; }

  double seconds_for(const PassNode& node, const Segment& segment, Interval rows) const {
    return segment.seconds(schedule_.graph, pass_, device(0).traits().speed) *
           static_cast<double>(rows.size()) / static_cast<double>(node.height()) /
           static_cast<double>(pass_.panels * pass_.devices);
  }

  // Returns the seconds that are left.
  double advance_in_band(double seconds, Streams streams) {
    const Band& band = cursor_->band();
    do {
      const PassNode& node = pass_.nodes[node_];
      const size_t segment = node.segments[segment_];
      state_.tally.last_step =
          banded_.first_steps[segment] + pass_.segments[segment].task_count - 1;
      for (const SplitStep& step : steps_for(schedule_, pass_, panel_, band, node_, segment)) {
        std::visit([&](const auto& action) { issue(action, *streams[step.device]); }, step.action);
      }
      seconds -= seconds_for(node, pass_.segments[segment], band[node_].fresh);
      segment_ = (segment_ + 1) % node.segments.size();
      if (segment_ == 0) ++node_;
    } while (node_ < band.size() && seconds > 0);
    return seconds;
  }

  int64_t bytes_in_panel(const PassNode& node, int64_t rows) const {
    return rows * node.width() * node.cell_bytes() / static_cast<int64_t>(pass_.panels);
  }

  // The host holds all that a turn transfers.
  int64_t bands_per_turn() const {
    const DeviceTraits& traits = device(0).traits();
    if (traits.shares_host_memory) return 1;
    int64_t bytes = 1;
    for (size_t n = 0; n < pass_.nodes.size(); ++n) {
      const PassNode& node = pass_.nodes[n];
      if (node.is_transfer()) bytes += bytes_in_panel(node, pass_.survey.rows[n].fresh);
    }
    return std::clamp<int64_t>(traits.band_bytes * std::ssize(state_.arenas) / bytes, 1,
                               kMostBandsInATurn);
  }

  // False after the last band of the last panel.
  bool next_band() {
    node_ = 0;
    while (!cursor_ || !cursor_->next()) {
      if (cursor_ && ++panel_ == pass_.panels) {
        panel_ = 0;
        cursor_.reset();
        return false;
      }
      cursor_ = std::make_unique<BandCursor>(pass_, pass_.band_rows);
    }
    return true;
  }

  // Calls `function(node, rows, tensor)` for each node that meets the request's inputs or outputs.
  template <class Function>
  void for_each_port(const Function& function) const {
    for (size_t n = 0; n < pass_.nodes.size(); ++n) {
      const PassNode& node = pass_.nodes[n];
      if (!node.is_transfer()) continue;
      const Kind kind = schedule_.stores[node.store].kind;
      if (kind != Kind::Input && kind != Kind::Output) continue;
      const StoredTensor& tensor = state_.stored.at(node.store);
      if (tensor.bytes() != nullptr) function(node, cursor_->band()[n].fresh, tensor);
    }
  }

  bool can_start_band(const Wake& wake) const {
    const int64_t bands = bands_per_turn();
    bool can_start = true;
    for_each_port([&](const PassNode& node, Interval rows, const StoredTensor& tensor) {
      if (rows.size() == 0 || tensor.pipe() == nullptr) return;
      tensor.pipe()->expect_band(bands * bytes_in_panel(node, rows.size()));
      const int64_t end = tensor.span_of(node.box(rows, {0, node.width()})).end;
      can_start &= node.role == PassRole::Load ? tensor.pipe()->is_readable(end, wake)
                                               : tensor.pipe()->is_writable(wake);
    });
    return can_start;
  }

  void note_finished_rows() {
    if (panel_ + 1 < pass_.panels) return;
    finished_.clear();
    for_each_port([&](const PassNode& node, Interval rows, const StoredTensor& tensor) {
      const bool has_more = rows.end < node.height();
      const Interval bytes =
          tensor.span_of(node.box({has_more ? rows.end : 0, node.height()}, {0, node.width()}));
      int64_t& end = finished_.try_emplace(node.store, INT64_MAX).first->second;
      end = std::min(end, has_more ? bytes.begin : bytes.end);
    });
  }

  // Tells the request's tensors which of their bytes the run is through with.
  void report_finished_rows() {
    for (const auto& [index, end] : std::exchange(finished_, {})) {
      const Store& store = schedule_.stores[index];
      Pipe* pipe = state_.stored.at(index).pipe();
      if (pipe == nullptr) continue;
      if (store.kind == Kind::Output) pipe->publish(end);
      if (store.kind == Kind::Input && store.last_pass == number_) pipe->discard_before(end);
    }
  }

  std::byte* address(const Place& place) const {
    const Buffer& buffer =
        place.constant == kAbsent
            ? state_.arenas[place.device]
            : state_.program.devices[place.device].constants.at(place.constant)->buffer;
    return buffer.get() + place.byte_offset;
  }

  static int64_t bytes_in(const Place& place) {
    return TensorType{place.view.dtype, place.view.shape()}.bytes();
  }

  void issue(const SplitStep::Compute& step, Stream& stream) {
    const size_t index = step.output.device;
    const Kernel& kernel =
        banded_.kernel_for(schedule_, pass_, step, device(index), running_kernels_);
    Launch launch = state_.launch(index, kernel, banded_.descriptions[step.segment],
                                  banded_.first_steps[step.segment]);
    launch.output = address(step.output);
    for (const std::optional<Place>& input : step.inputs) {
      const bool is_read = launch.kernel->reads(launch.inputs.size());
      launch.inputs.push_back(input && is_read ? address(*input) : nullptr);
    }
    stream.launch(std::move(launch));
  }

  void issue(const SplitStep::Copy& step, Stream& stream) {
    if (step.is_halo) state_.tally.halo_bytes += bytes_in(step.to);
    stream.copy(step.from.view, address(step.from), step.to.view, address(step.to));
  }

  void issue(const SplitStep::Load& step, Stream& stream) {
    stream.upload(address(step.to), step.to.byte_span(),
                  [&tensor = state_.stored.at(step.store), view = step.to.view](std::byte* target) {
                    tensor.read(view, target);
                  });
  }

  void issue(const SplitStep::Save& step, Stream& stream) {
    if (schedule_.stores[step.store].kind == Kind::Spilled)
      state_.tally.spill_bytes += bytes_in(step.from);
    stream.download(address(step.from), step.from.byte_span(),
                    [&tensor = state_.stored.at(step.store), view = step.from.view](
                        const std::byte* source) { tensor.write(view, source); });
  }

  void issue(const SplitStep::Merge& step, Stream& stream) {
    const int64_t bytes = step.partial.byte_span();
    Partial& partial = partials_.emplace_back(step, std::vector<double>(step.partial.view.span()));
    stream.download(address(step.partial), bytes,
                    [values = partial.values.data(), bytes](const std::byte* source) {
                      std::memcpy(values, source, bytes);
                    });
  }

  void issue(const SplitStep::Signal& step, Stream& stream) {
    events_[step.event] = stream.record();
  }

  void issue(const SplitStep::Wait& step, Stream& stream) { stream.wait(events_[step.event]); }

  const BandedPass& banded_;
  const size_t number_;
  RunState& state_;
  const Schedule& schedule_;
  const ScheduledPass& pass_;
  std::vector<Event> events_;
  // Those that were compiled for this turn alone.
  std::vector<std::unique_ptr<Kernel>> running_kernels_;
  // By store: the bytes before these are done with once the turn ends.
  std::map<size_t, int64_t> finished_;
  std::deque<Partial> partials_;

  size_t panel_ = 0;
  std::unique_ptr<BandCursor> cursor_;
  size_t node_ = 0;
  // Among the node's.
  size_t segment_ = 0;
};

}  // namespace

std::unique_ptr<PassRun> start_pass(const BandedPass& banded, size_t number, RunState& state) {
  return std::make_unique<BandedRun>(banded, number, state);
}

}  // namespace convserve
