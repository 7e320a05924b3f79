#include "runtime/run.h"

#include <algorithm>

#include "backends/feeder.h"
#include "backends/host_stream.h"
#include "runtime/pass_run.h"

namespace convserve {

Launch RunState::launch(size_t device, const Kernel& kernel, std::string_view context,
                        size_t first_step) const {
  const DeviceShare& share = plan.shares[device];
  return {.kernel = &kernel,
          .scratch = arenas[device].get() + share.scratch_offset,
          .context = context,
          .step_seconds = tally.tile_seconds.empty() ? nullptr : &tally.tile_seconds[first_step],
          .scratch_bytes = share.arena_bytes - share.scratch_offset};
}

Run::Run(std::shared_ptr<const Plan> plan, RunTensors tensors)
    : plan_(std::move(plan)),
      tensors_(std::move(tensors)),
      spilled_(tensors_.spill_folder.budget()),
      state_(std::make_unique<RunState>(*plan_, *plan_->program, tally_)),
      passes_(plan_->program->passes.size()) {
  if (!std::ranges::equal(tensors_.inputs, plan_->inputs, {}, &StoredTensor::type) ||
      !std::ranges::equal(tensors_.outputs, plan_->outputs, {}, &StoredTensor::type)) {
    fail(Code::Internal, "the tensors are not those that the plan was made for");
  }
  if (const int64_t bytes = plan_->program->totals.peak_spill_bytes; bytes > 0) {
    spilled_.grow(Use::Spill, bytes);
    tensors_.spill_folder.require_room(bytes);
  }
  // A whole run is short and soon followed by another, so its arena is kept for that one.
  for (const DeviceShare& share : plan_->shares) {
    DeviceMemory& memory = share.device->memory();
    state_->arenas.push_back(plan_->is_one_whole_pass ? memory.lease(share.arena_bytes)
                                                      : memory.allocate(share.arena_bytes));
  }
  enter_pass();
}

Run::~Run() = default;

std::unique_ptr<Run> Run::start(std::shared_ptr<const Plan> plan, RunTensors tensors) {
  return std::unique_ptr<Run>(new Run(std::move(plan), std::move(tensors)));
}

StoredTensor Run::part_of(const StoredTensor& tensor) const {
  if (plan_->repeats == 1) return tensor;
  const int64_t samples = tensor.type().shape[0] / plan_->repeats;
  return tensor.samples({parts_done_ * samples, (parts_done_ + 1) * samples});
}

void Run::enter_pass() {
  const Program& program = *plan_->program;
  const Schedule& schedule = program.schedule;
  const bool is_banded = std::holds_alternative<std::unique_ptr<BandedPass>>(program.passes[pass_]);
  std::map<size_t, StoredTensor>& stored = state_->stored;
  for (size_t i = 0; i < schedule.stores.size(); ++i) {
    const Store& store = schedule.stores[i];
    if (store.first_pass != pass_) continue;
    switch (store.kind) {
      case Store::Kind::Input: stored.emplace(i, part_of(tensors_.inputs[store.port])); break;
      case Store::Kind::Output: stored.emplace(i, part_of(tensors_.outputs[store.port])); break;
      case Store::Kind::Statistic:
        if (is_banded) {
          state_->statistics.try_emplace(i, schedule.graph, store.value);
        } else {
          stored.emplace(i, Tensor(schedule.graph.nodes[store.value].type));
        }
        break;
      case Store::Kind::Spilled:
        stored.try_emplace(i, schedule.graph.nodes[store.value].type, store.order,
                           tensors_.spill_folder.create_file());
        break;
      case Store::Kind::Kept: break;
    }
  }
  if (passes_[pass_]) return;
  passes_[pass_] = std::visit([&](const auto& pass) { return start_pass(*pass, pass_, *state_); },
                              program.passes[pass_]);
}

void Run::leave_pass() {
  for (const auto& [i, statistic] : std::exchange(state_->statistics, {})) {
    state_->stored.emplace(i, statistic.result());
  }
  std::erase_if(state_->stored, [&](const auto& entry) {
    return plan_->program->schedule.stores[entry.first].last_pass <= pass_;
  });
  if (++pass_ < passes_.size()) return;
  pass_ = 0;
  ++parts_done_;
}

Run::State Run::poll(const Wake& wake) {
  while (parts_done_ < plan_->repeats) {
    if (const State state = passes_[pass_]->poll(wake); state != State::Done) return state;
    leave_pass();
    if (parts_done_ < plan_->repeats) enter_pass();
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
  const std::span<const double> shares = plan_->program->pass_shares;
  const double done =
      std::ranges::fold_left(shares.first(pass_), static_cast<double>(parts_done_), std::plus{});
  return (done + (shares[pass_] * passes_[pass_]->progress())) /
         static_cast<double>(plan_->repeats);
}

void Run::advance(double seconds) {
  std::vector<Stream*> streams;
  for (Device* device : plan_->devices()) streams.push_back(&device->stream());
  passes_[pass_]->issue_steps(seconds, streams);
}

void Run::compute(double seconds, Team team) {
  HostStream stream(team);
  passes_[pass_]->issue_steps(seconds, std::array<Stream*, 1>{&stream});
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
