#include <cstring>

#include "runtime/run.h"
#include "runtime/whole_plan.h"

namespace convserve {
namespace {

class WholeRun : public Run {
 public:
  WholeRun(std::shared_ptr<const Plan> given, RunTensors tensors)
      : Run(std::move(given), std::move(tensors)),
        whole_(*plan().whole),
        share_(plan().shares.front()),
        arena_(share_.device->memory().lease(share_.arena_bytes)) {
    for (size_t i = 0; i < plan().inputs.size(); ++i) inputs_.push_back(room_for(input(i)));
    for (size_t i = 0; i < plan().outputs.size(); ++i) outputs_.push_back(room_for(output(i)));
  }

 private:
  void issue_steps(double seconds, Streams streams) override {
    Stream& stream = *streams.front();
    if (next_ == 0) move_staged(Space::Input, stream);
    const size_t first = next_;
    std::vector<Launch> launches;
    do {
      const WholePlan::Step& step = whole_.steps[next_++];
      last_step_ = step.first_task + step.task_count - 1;
      Launch launch{.kernel = step.kernel.get(),
                    .output = resolve(step.output),
                    .scratch = arena_.get() + share_.scratch_offset,
                    .context = step.description,
                    .scratch_bytes = share_.arena_bytes - share_.scratch_offset};
      if (!tile_seconds_.empty()) launch.step_seconds = &tile_seconds_[step.first_task];
      launch.inputs.reserve(step.inputs.size());
      for (const auto& input : step.inputs)
        launch.inputs.push_back(input ? resolve(*input) : nullptr);
      launches.push_back(std::move(launch));
      seconds -= step.seconds;
    } while (seconds > 0 && next_ < whole_.steps.size());

    stream.launch_all(std::move(launches), whole_.recording_of(first, next_ - 1));
    if (next_ == whole_.steps.size()) move_staged(Space::Output, stream);
  }

  void move_staged(Space space, Stream& stream) {
    for (const auto& [storage, offset] : whole_.staged) {
      const int64_t bytes = storage.bytes;
      if (storage.space != space || bytes == 0) continue;
      std::byte* const host = resolve({space, storage.index, 0});
      if (space == Space::Input) {
        stream.upload(arena_.get() + offset, bytes,
                      [=](std::byte* to) { std::memcpy(to, host, bytes); });
      } else {
        stream.download(arena_.get() + offset, bytes,
                        [=](const std::byte* from) { std::memcpy(host, from, bytes); });
      }
    }
  }

  State poll_part(const Wake& wake) override {
    if (!has_tensors_ && !take_tensors(wake)) return State::Waiting;
    if (next_ < whole_.steps.size()) return State::Ready;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const StoredTensor stored = output(i);
      if (stored.bytes() == nullptr || stored.row_major_data() != nullptr) continue;
      const View all = View::row_major(stored.type());
      stored.write(all, outputs_[i].data());
      stored.publish(all.region);
    }
    has_tensors_ = false;
    next_ = 0;
    return State::Done;
  }

  double part_progress() const override {
    return next_ == 0 ? 0 : static_cast<double>(next_) / static_cast<double>(whole_.steps.size());
  }

  bool can_start(const Wake& wake) const {
    for (size_t i = 0; i < plan().inputs.size(); ++i) {
      const StoredTensor stored = input(i);
      if (stored.pipe() == nullptr) continue;
      const int64_t end = stored.span_of(whole_box(stored.type().shape)).end;
      stored.pipe()->expect_band(stored.type().bytes());
      if (!stored.pipe()->is_readable(end, wake)) return false;
    }
    for (size_t i = 0; i < plan().outputs.size(); ++i) {
      const StoredTensor stored = output(i);
      if (stored.pipe() == nullptr) continue;
      stored.pipe()->expect_band(stored.type().bytes());
      if (!stored.pipe()->is_writable(wake)) return false;
    }
    return true;
  }

  // For a copy of a tensor that does not lie row-major in memory. On the host, a large one counts
  // as the device's, as it did when the run was planned.
  Tensor room_for(const StoredTensor& stored) const {
    constexpr int64_t kLeastCountedBytes = 1 << 20;
    if (stored.row_major_data() != nullptr) return {};
    const TensorType type = stored.type();
    if (!share_.device->traits().shares_host_memory || type.bytes() < kLeastCountedBytes)
      return Tensor(type);
    const Buffer buffer = share_.device->memory().allocate(type.bytes());
    return {type, buffer, buffer.get()};
  }

  bool take_tensors(const Wake& wake) {
    if (!can_start(wake)) return false;
    const auto use_in_place = [](const StoredTensor& stored, Tensor& tensor) {
      const std::byte* data = stored.row_major_data();
      if (data != nullptr) tensor = Tensor(stored.type(), nullptr, data);
      return data != nullptr;
    };
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const StoredTensor stored = input(i);
      const View all = View::row_major(stored.type());
      if (!use_in_place(stored, inputs_[i])) stored.read(all, inputs_[i].data());
      stored.discard(all.region);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) use_in_place(output(i), outputs_[i]);
    has_tensors_ = true;
    return true;
  }

  std::byte* resolve(const WholePlan::Address& address) {
    switch (address.space) {
      case Space::Arena: return arena_.get() + address.byte_offset;
      case Space::Input: return inputs_[address.index].data() + address.byte_offset;
      case Space::Output: return outputs_[address.index].data() + address.byte_offset;
      case Space::Constant:
        return whole_.constants.at(address.index)->buffer.get() + address.byte_offset;
    }
    std::unreachable();
  }

  const WholePlan& whole_;
  const DeviceShare& share_;
  Buffer arena_;
  bool has_tensors_ = false;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  size_t next_ = 0;
};

}  // namespace

std::unique_ptr<Run> start_whole_run(std::shared_ptr<const Plan> plan, RunTensors tensors) {
  return std::make_unique<WholeRun>(std::move(plan), std::move(tensors));
}

}  // namespace convserve
