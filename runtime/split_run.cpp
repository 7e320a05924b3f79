#include <algorithm>
#include <cstring>
#include <deque>

#include "runtime/run.h"
#include "runtime/split_plan.h"
#include "runtime/statistic.h"

namespace convserve {
namespace {

using Kind = Store::Kind;
using Role = PassNode::Role;

class SplitRun : public Run {
 public:
  SplitRun(std::shared_ptr<const Plan> given, RunTensors tensors)
      : Run(std::move(given), std::move(tensors)),
        split_(*plan().split),
        schedule_(split_.schedule),
        graph_(schedule_.graph),
        spilled_(spill_folder().budget()),
        events_(2 * plan().shares.size()) {
    spilled_.grow(Use::Spill, split_.totals.peak_spill_bytes);
    spill_folder().require_room(split_.totals.peak_spill_bytes);
    for (const DeviceShare& share : plan().shares) {
      arenas_.push_back(share.device->memory().allocate(share.arena_bytes));
    }
  }

 private:
  void issue_steps(double seconds, Streams streams) override {
    int64_t bands_left = bands_per_turn();
    do {
      seconds = advance_in_band(seconds, streams);
      if (node_ < pass().nodes.size()) return;
      note_finished_rows();
      if (--bands_left == 0 || seconds <= 0 || !cursor_->next()) return;
      node_ = 0;
    } while (can_start_band({}));
  }

  struct Partial {
    SplitStep::Merge step;
    std::vector<double> values;
  };

  const ScheduledPass& pass() const { return schedule_.passes[pass_]; }
  Device& device(size_t index) const { return *plan().shares[index].device; }

  double seconds_for(const PassNode& node, Interval rows) const {
    if (node.role != Role::Compute) return 0;
    return device(0).traits().speed.seconds_for(graph_, node.value) *
           static_cast<double>(rows.size()) / static_cast<double>(node.height()) /
           static_cast<double>(pass().panels * pass().devices);
  }

  // Returns the seconds that are left.
  double advance_in_band(double seconds, Streams streams) {
    const Band& band = cursor_->band();
    do {
      last_step_ = split_.step_numbers[pass_][node_];
      for (const SplitStep& step : steps_for(schedule_, pass(), panel_, band, node_)) {
        std::visit([&](const auto& action) { issue(action, *streams[step.device]); }, step.action);
      }
      seconds -= seconds_for(pass().nodes[node_], band[node_].fresh);
    } while (++node_ < band.size() && seconds > 0);
    return seconds;
  }

  int64_t bytes_in_panel(const PassNode& node, int64_t rows) const {
    return rows * node.width() * node.cell_bytes() / static_cast<int64_t>(pass().panels);
  }

  // The host holds all that a turn transfers.
  int64_t bands_per_turn() const {
    const DeviceTraits& traits = device(0).traits();
    if (traits.shares_host_memory) return 1;
    int64_t bytes = 1;
    for (size_t n = 0; n < pass().nodes.size(); ++n) {
      const PassNode& node = pass().nodes[n];
      if (node.is_transfer()) bytes += bytes_in_panel(node, pass().survey.rows[n].fresh);
    }
    return std::clamp<int64_t>(traits.band_bytes * std::ssize(arenas_) / bytes, 1,
                               kMostBandsInATurn);
  }

  State poll_part(const Wake& wake) override {
    // In the order of issue, so that the sums do not depend on which device was quicker.
    for (const Partial& partial : std::exchange(partials_, {})) {
      statistics_.at(partial.step.store)
          .merge(partial.step.box, partial.step.partial.view, partial.values.data());
    }
    running_kernels_.clear();
    report_finished_rows();
    if ((!cursor_ || node_ == pass().nodes.size()) && !next_band()) return State::Done;
    return node_ > 0 || can_start_band(wake) ? State::Ready : State::Waiting;
  }

  double part_progress() const override {
    if (!cursor_) return 0;
    double done = split_.pass_shares[pass_] * (static_cast<double>(panel_) + cursor_->progress()) /
                  static_cast<double>(pass().panels);
    for (size_t earlier = 0; earlier < pass_; ++earlier) done += split_.pass_shares[earlier];
    return done;
  }

  // False after the last band of the last pass.
  bool next_band() {
    node_ = 0;
    while (!cursor_ || !cursor_->next()) {
      if (cursor_ && ++panel_ == pass().panels) {
        close_stores();
        panel_ = 0;
        pass_ = (pass_ + 1) % schedule_.passes.size();
        cursor_.reset();
        if (pass_ == 0) return false;
      }
      if (panel_ == 0) open_stores();
      cursor_ = std::make_unique<BandCursor>(graph_, pass(), pass().band_rows);
    }
    return true;
  }

  void open_stores() {
    for (size_t i = 0; i < schedule_.stores.size(); ++i) {
      const Store& store = schedule_.stores[i];
      if (store.first_pass != pass_) continue;
      switch (store.kind) {
        case Kind::Input: stored_.insert_or_assign(i, input(store.port)); break;
        case Kind::Output: stored_.insert_or_assign(i, output(store.port)); break;
        case Kind::Statistic: statistics_.try_emplace(i, graph_, store.value); break;
        case Kind::Spilled:
          stored_.try_emplace(i, graph_.nodes[store.value].type, store.order,
                              spill_folder().create_file());
          break;
        case Kind::Kept: break;
      }
    }
  }

  void close_stores() {
    for (const auto& [i, statistic] : statistics_) stored_.try_emplace(i, statistic.result());
    statistics_.clear();
    std::erase_if(stored_, [&](const auto& entry) {
      return schedule_.stores[entry.first].last_pass <= pass_;
    });
  }

  // Calls `function(node, rows, tensor)` for each node that meets the request's inputs or outputs.
  template <class Function>
  void for_each_port(const Function& function) const {
    for (size_t n = 0; n < pass().nodes.size(); ++n) {
      const PassNode& node = pass().nodes[n];
      if (!node.is_transfer()) continue;
      const Kind kind = schedule_.stores[node.store].kind;
      if (kind != Kind::Input && kind != Kind::Output) continue;
      const StoredTensor& tensor = stored_.at(node.store);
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
      can_start &= node.role == Role::Load ? tensor.pipe()->is_readable(end, wake)
                                           : tensor.pipe()->is_writable(wake);
    });
    return can_start;
  }

  void note_finished_rows() {
    if (panel_ + 1 < pass().panels) return;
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
      Pipe* pipe = stored_.at(index).pipe();
      if (pipe == nullptr) continue;
      if (store.kind == Kind::Output) pipe->publish(end);
      if (store.kind == Kind::Input && store.last_pass == pass_) pipe->discard_before(end);
    }
  }

  std::byte* address(const Place& place) const {
    const Buffer& buffer = place.constant == kAbsent
                               ? arenas_[place.device]
                               : split_.devices[place.device].constants.at(place.constant)->buffer;
    return buffer.get() + place.byte_offset;
  }

  static int64_t bytes_in(const Place& place) {
    return TensorType{place.view.dtype, place.view.shape()}.bytes();
  }

  void issue(const SplitStep::Compute& step, Stream& stream) {
    const size_t index = step.output.device;
    running_kernels_.push_back(split_.kernel_for(step, device(index)));
    Launch launch{
        .kernel = running_kernels_.back().get(),
        .output = address(step.output),
        .scratch = arenas_[index].get() + plan().shares[index].scratch_offset,
        .context = split_.descriptions[step.node],
        .scratch_bytes = plan().shares[index].arena_bytes - plan().shares[index].scratch_offset};
    for (const std::optional<Place>& input : step.inputs) {
      const bool is_read = launch.kernel->reads(launch.inputs.size());
      launch.inputs.push_back(input && is_read ? address(*input) : nullptr);
    }
    stream.launch(std::move(launch));
  }

  void issue(const SplitStep::Copy& step, Stream& stream) {
    if (step.is_halo) halo_bytes_ += bytes_in(step.to);
    stream.copy(step.from.view, address(step.from), step.to.view, address(step.to));
  }

  void issue(const SplitStep::Load& step, Stream& stream) {
    stream.upload(address(step.to), step.to.byte_span(),
                  [&tensor = stored_.at(step.store), view = step.to.view](std::byte* target) {
                    tensor.read(view, target);
                  });
  }

  void issue(const SplitStep::Save& step, Stream& stream) {
    if (schedule_.stores[step.store].kind == Kind::Spilled) spill_bytes_ += bytes_in(step.from);
    stream.download(address(step.from), step.from.byte_span(),
                    [&tensor = stored_.at(step.store), view = step.from.view](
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

  const SplitPlan& split_;
  const SplitSchedule& schedule_;
  const Graph& graph_;
  Claim spilled_;
  std::vector<Buffer> arenas_;
  std::vector<Event> events_;
  std::vector<std::shared_ptr<Kernel>> running_kernels_;
  // By store.
  std::map<size_t, StoredTensor> stored_;
  std::map<size_t, Statistic> statistics_;
  // The bytes before these are done with once the turn ends.
  std::map<size_t, int64_t> finished_;
  std::deque<Partial> partials_;

  size_t pass_ = 0;
  size_t panel_ = 0;
  std::unique_ptr<BandCursor> cursor_;
  size_t node_ = 0;
};

}  // namespace

std::unique_ptr<Run> start_split_run(std::shared_ptr<const Plan> plan, RunTensors tensors) {
  return std::make_unique<SplitRun>(std::move(plan), std::move(tensors));
}

}  // namespace convserve
