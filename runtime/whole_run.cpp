#include <cstring>

#include "runtime/pass_run.h"

namespace convserve {
namespace {

class WholeRun : public PassRun {
 public:
  WholeRun(const WholePass& whole, size_t number, RunState& state)
      : whole_(whole), number_(number), state_(state) {
    for (size_t i = 0; i < whole.ports.size(); ++i) tensors_.push_back(room_for(stored(i)));
  }

  Run::State poll(const Wake& wake) override {
    if (!has_tensors_ && !take_tensors(wake)) return Run::State::Waiting;
    if (next_ < whole_.steps.size()) return Run::State::Ready;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const StoredTensor& output = stored(i);
      if (!whole_.ports[i].is_written || output.bytes() == nullptr ||
          output.row_major_data() != nullptr) {
        continue;
      }
      const View all = View::row_major(output.type());
      output.write(all, tensors_[i].data());
      output.publish(all.region);
    }
    has_tensors_ = false;
    next_ = 0;
    return Run::State::Done;
  }

  void issue_steps(double seconds, Streams streams) override {
    Stream& stream = *streams.front();
    if (next_ == 0) move_mirrors(/*are_written=*/false, stream);
    const size_t first = next_;
    std::vector<Launch> launches;
    do {
      const WholePass::Step& step = whole_.steps[next_++];
      state_.tally.last_step = step.first_task + step.task_count - 1;
      Launch launch = state_.launch(0, *step.kernel, step.description, step.first_task);
      launch.output = resolve(step.output);
      launch.inputs.reserve(step.inputs.size());
      for (const auto& input : step.inputs)
        launch.inputs.push_back(input ? resolve(*input) : nullptr);
      launches.push_back(std::move(launch));
      seconds -= step.seconds;
    } while (seconds > 0 && next_ < whole_.steps.size());

    stream.launch_all(std::move(launches), whole_.recording_of(first, next_ - 1));
    if (next_ == whole_.steps.size()) move_mirrors(/*are_written=*/true, stream);
  }

  double progress() const override {
    return next_ == 0 ? 0 : static_cast<double>(next_) / static_cast<double>(whole_.steps.size());
  }

 private:
  const StoredTensor& stored(size_t port) const {
    return state_.stored.at(whole_.ports[port].store);
  }

  void move_mirrors(bool are_written, Stream& stream) {
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const WholePass::Port& port = whole_.ports[i];
      const int64_t bytes = tensors_[i].type().bytes();
      if (!port.mirror || port.is_written != are_written || bytes == 0) continue;
      std::byte* const host = tensors_[i].data();
      std::byte* const mirror = state_.arenas.front().get() + *port.mirror;
      if (are_written) {
        stream.download(mirror, bytes,
                        [=](const std::byte* from) { std::memcpy(host, from, bytes); });
      } else {
        stream.upload(mirror, bytes, [=](std::byte* to) { std::memcpy(to, host, bytes); });
      }
    }
  }

  bool can_start(const Wake& wake) const {
    for (size_t i = 0; i < tensors_.size(); ++i) {
      Pipe* pipe = stored(i).pipe();
      if (pipe == nullptr) continue;
      const TensorType type = stored(i).type();
      pipe->expect_band(type.bytes());
      const bool is_ready =
          whole_.ports[i].is_written
              ? pipe->is_writable(wake)
              : pipe->is_readable(stored(i).span_of(whole_box(type.shape)).end, wake);
      if (!is_ready) return false;
    }
    return true;
  }

  // For a copy of a tensor that does not lie row-major in memory. On the host, a large one counts
  // as the device's, as it did when the run was planned.
  Tensor room_for(const StoredTensor& stored) const {
    if (stored.row_major_data() != nullptr) return {};
    const TensorType type = stored.type();
    Device& device = *state_.plan.shares.front().device;
    if (!device.traits().shares_host_memory || type.bytes() <= kLargestUncountedStore)
      return Tensor(type);
    const Buffer buffer = device.memory().allocate(type.bytes());
    return {type, buffer, buffer.get()};
  }

  bool take_tensors(const Wake& wake) {
    if (!can_start(wake)) return false;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const WholePass::Port& port = whole_.ports[i];
      const View all = View::row_major(stored(i).type());
      if (const std::byte* data = stored(i).row_major_data()) {
        tensors_[i] = Tensor(stored(i).type(), nullptr, data);
      } else if (!port.is_written) {
        stored(i).read(all, tensors_[i].data());
      }
      if (!port.is_written && state_.program.schedule.stores[port.store].last_pass == number_) {
        stored(i).discard(all.region);
      }
    }
    has_tensors_ = true;
    return true;
  }

  std::byte* resolve(const WholePass::Address& address) {
    switch (address.space) {
      case Space::Arena: return state_.arenas.front().get() + address.byte_offset;
      case Space::Store: return tensors_[address.index].data() + address.byte_offset;
      case Space::Constant:
        return state_.program.devices.front().constants.at(address.index)->buffer.get() +
               address.byte_offset;
    }
    std::unreachable();
  }

  const WholePass& whole_;
  const size_t number_;
  RunState& state_;
  bool has_tensors_ = false;
  // For each port.
  std::vector<Tensor> tensors_;
  size_t next_ = 0;
};

}  // namespace

std::unique_ptr<PassRun> start_pass(const WholePass& whole, size_t number, RunState& state) {
  return std::make_unique<WholeRun>(whole, number, state);
}

}  // namespace convserve
