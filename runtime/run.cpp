#include "runtime/run.h"

#include <algorithm>

#include "backends/feeder.h"
#include "backends/host_stream.h"
#include "sharding/split_schedule.h"

namespace convserve {

Run::Run(std::shared_ptr<const Plan> plan, RunTensors tensors)
    : plan_(std::move(plan)), tensors_(std::move(tensors)) {
  if (!std::ranges::equal(tensors_.inputs, plan_->inputs, {}, &StoredTensor::type) ||
      !std::ranges::equal(tensors_.outputs, plan_->outputs, {}, &StoredTensor::type)) {
    fail(Code::Internal, "the tensors are not those that the plan was made for");
  }
}

std::unique_ptr<Run> Run::start(std::shared_ptr<const Plan> plan, RunTensors tensors) {
  const auto start = plan->whole ? start_whole_run : start_split_run;
  return start(std::move(plan), std::move(tensors));
}

StoredTensor Run::part_of(const StoredTensor& tensor) const {
  if (plan_->repeats == 1) return tensor;
  const int64_t samples = tensor.type().shape[0] / plan_->repeats;
  return tensor.samples({parts_done_ * samples, (parts_done_ + 1) * samples});
}

Run::State Run::poll(const Wake& wake) {
  for (; parts_done_ < plan_->repeats; ++parts_done_) {
    if (const State state = poll_part(wake); state != State::Done) return state;
  }
  for (const StoredTensor& input : tensors_.inputs) {
    if (Pipe* pipe = input.pipe()) pipe->discard_before(INT64_MAX);
  }
  for (const StoredTensor& output : tensors_.outputs) {
    if (Pipe* pipe = output.pipe()) pipe->publish(output.bytes()->size());
  }
  return State::Done;
}

double Run::progress() const {
  return (static_cast<double>(parts_done_) + part_progress()) / static_cast<double>(plan_->repeats);
}

void Run::advance(double seconds) {
  std::vector<Stream*> streams;
  for (Device* device : plan_->devices()) streams.push_back(&device->stream());
  issue_steps(seconds, streams);
}

void Run::compute(double seconds, Team team) {
  HostStream stream(team);
  issue_steps(seconds, std::array<Stream*, 1>{&stream});
  stream.notify([](const std::exception_ptr& failure) {
    if (failure) std::rethrow_exception(failure);
  });
}

bool take_turn(Run& run, double seconds) {
  if (run.poll({}) == Run::State::Done) return false;
  if (Executors* executors = run.plan().executors()) {
    executors->compute(executors->widest(), [&](Team team) { run.compute(seconds, team); });
  } else {
    feed(run.plan().devices(), [&] { run.advance(seconds); });
  }
  return true;
}

std::vector<Tensor> run_to_end(const std::shared_ptr<const Plan>& plan,
                               const std::vector<Tensor>& inputs) {
  RunTensors tensors;
  for (const Tensor& input : inputs) tensors.inputs.emplace_back(input);
  std::vector<Tensor> outputs;
  outputs.reserve(plan->outputs.size());
  for (const TensorType& type : plan->outputs) {
    tensors.outputs.emplace_back(outputs.emplace_back(type));
  }
  const std::unique_ptr<Run> run = Run::start(plan, std::move(tensors));
  while (take_turn(*run, kLongestStepSeconds)) {
  }
  return outputs;
}

}  // namespace convserve
