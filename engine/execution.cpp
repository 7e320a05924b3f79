#include "engine/execution.h"

#include <algorithm>

#include "backends/feeder.h"
#include "base/log.h"
#include "base/text.h"
#include "engine/run_storage.h"
#include "engine/tail_run.h"
#include "engine/transfer.h"
#include "repository/saved_shapes.h"
#include "runtime/slow_layers.h"
#include "sharding/longest_step.h"

namespace convserve {

namespace {

PlanCache::Lookup look_up(const Batch& batch, const std::vector<Device*>& devices) {
  const PreparedRequest& first = batch.first();
  try {
    return batch.plans().get(batch.plan_key(), devices, first.fit.excerpt);
  } catch (const Error& error) {
    // An image is padded by itself, and a batch's requests are about to be tried alone.
    const bool has_images = std::ranges::any_of(
        first.inputs, [](const PreparedInput& input) { return !input.sources.empty(); });
    if (has_images || !batch.is_lone() || first.subnet) throw;
    throw with_size_advice(error, batch.model(), batch.plan_key());
  }
}

// For each input as it was sent. A config's reshape gives the client's tensor other axes, but then
// both are row-major.
std::vector<AxisOrder> orders_to_send(const PreparedRequest& request,
                                      const std::vector<StoredTensor>& stored) {
  const std::vector<WireTensor>& sent = request.ticket->request().inputs;
  std::vector<AxisOrder> orders(sent.size());
  for (size_t i = 0; i < stored.size(); ++i) {
    const PreparedInput& input = request.inputs[i];
    if (!input.stream) continue;
    const size_t rank = sent[input.sent_index].shape.size();
    orders[input.sent_index] =
        rank == stored[i].order().size() ? stored[i].order() : row_major_order(rank);
  }
  return orders;
}

void count_lookup(Batch& batch, const Plan& plan, bool was_cached) {
  for (PreparedRequest& member : batch.members) {
    if (!std::exchange(member.has_looked_up_a_plan, true) && !(member.subnet && was_cached))
      member.ticket->timer().metrics().record_plan_lookup(was_cached);
  }
  if (!batch.is_lone() && !plan.keeps_samples_apart)
    reject("its samples are not independent at this size");
}

void leave_queue(PreparedRequest& request) {
  if (std::exchange(request.place.slot, nullptr)) request.ticket->timer().record_waits();
  request.place.expiry.reset();
}

// The orders are then settled, even if the request is planned again.
void accept(PreparedRequest& request, const std::vector<StoredTensor>& inputs) {
  const std::shared_ptr<Transfer>& transfer = request.ticket->request().transfer;
  if (!transfer || std::exchange(request.is_accepted, true)) return;
  for (size_t i = 0; i < inputs.size(); ++i) request.inputs[i].order = inputs[i].order();
  transfer->accept(request.ticket->response(), orders_to_send(request, inputs));
}

// `run_samples` is set for the one request of a batch whose metrics count the run.
void hand_over(const PreparedRequest& request, const std::vector<StoredTensor>& results,
               std::optional<int64_t> run_samples, const Delivery& delivery) {
  Ticket& ticket = *request.ticket;
  const double seconds = ticket.timer().end(Stage::Compute);
  if (run_samples) ticket.timer().metrics().record_run(*run_samples, seconds);
  ticket.check_wanted();
  if (const auto& transfer = ticket.request().transfer) transfer->report(1);
  delivery.send_held(request, results);
}

}  // namespace

std::shared_ptr<const Plan> Execution::cached_plan(Batch& batch,
                                                   const std::vector<Device*>& devices) {
  std::shared_ptr<const Plan> plan =
      batch.plans().get_cached(batch.plan_key(), devices, batch.first().fit.excerpt);
  if (plan) count_lookup(batch, *plan, /*was_cached=*/true);
  return plan;
}

std::shared_ptr<const Plan> Execution::plan(Batch& batch, const std::vector<Device*>& devices,
                                            const Resources& resources) {
  StageTimer& timer = batch.first().ticket->timer();
  // All of a tail's time counts as computing.
  const bool is_timed = !batch.first().subnet;
  if (is_timed) timer.end_wait();
  const PlanCache::Lookup lookup = look_up(batch, devices);
  if (!lookup.was_cached) {
    warn_of_slow_layers(batch.model().name, *lookup.plan);
    timer.metrics().record_evictions(lookup.evictions);
    if (is_timed) timer.end(Stage::Compile);
    if (is_timed && resources.saved_shapes != nullptr)
      resources.saved_shapes->save_soon(batch.model());
  }
  count_lookup(batch, *lookup.plan, lookup.was_cached);
  return lookup.plan;
}

bool Execution::awaits_client(Batch& batch, const Plan& plan, const Resources& resources,
                              const Wake& wake) {
  PreparedRequest& request = batch.members.front();
  bool is_owed_input = false;
  for (const PreparedInput& input : request.inputs) {
    Pipe* pipe = input.stream && input.stream->size() > 0 ? input.stream->pipe() : nullptr;
    if (pipe != nullptr && pipe->is_readable(1, wake)) return false;
    is_owed_input = is_owed_input || pipe != nullptr;
  }
  if (!is_owed_input) return false;
  // What could never run is refused before the client sends it.
  accept(request, check_storage(batch, plan, resources.spill_folder));
  request.ticket->timer().end_wait();
  leave_queue(request);
  return true;
}

Execution::Execution(Batch& batch, std::shared_ptr<const Plan> plan, const Resources& resources)
    : resources_(resources), joined_inputs_(std::make_unique<Claim>(resources.buffers)) {
  for (const PreparedRequest& member : batch.members) {
    if (!member.subnet) member.ticket->timer().end_wait();
  }
  RunTensors tensors;
  try {
    tensors = store_tensors(batch, *plan, resources.spill_folder, *joined_inputs_);
    run_ = Run::start(std::move(plan), tensors);
  } catch (...) {
    batch.release_results();
    throw;
  }
  results_ = tensors.outputs;

  batch_ = std::exchange(batch, {});
  for (PreparedRequest& member : batch_.members) leave_queue(member);
  if (batch_.is_lone() && !batch_.first().subnet)
    batch_.first().ticket->run(nullptr, "", [&] { start_streams(tensors.inputs); });
}

void Execution::start_streams(const std::vector<StoredTensor>& inputs) {
  PreparedRequest& request = batch_.members.front();
  Ticket& ticket = *request.ticket;
  accept(request, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::shared_ptr<ImageRows>& image = request.inputs[i].image;
    if (!image) continue;
    ticket.watch(inputs[i].bytes());
    ticket.run(&resources_.pumps, "input " + in_quotes(ticket.model().served.inputs[i].port.name),
               [image, target = inputs[i]] { image->write_to(target); });
  }
  if (!ticket.model().tail) Delivery(resources_).send_piped(request, results_);
}

Run::State Execution::take_turn(Cores cores, const Wake& wake) {
  check_wanted();
  Run::State state = run_->poll(wake);
  if (state != Run::State::Ready) return state;
  if (Executors* executors = run_->plan().executors()) {
    // The clock ends a turn here, so the estimates only say how often it is read.
    constexpr std::chrono::milliseconds kTurn(20);
    const double stretch = 0.002 * cores.threads / executors->widest().threads;
    const auto compute = [&](Team team) {
      const Clock::time_point end = Clock::now() + kTurn;
      do {
        run_->compute(stretch, team);
        state = run_->poll(wake);
      } while (state == Run::State::Ready && Clock::now() < end);
    };
    executors->compute(cores, compute, /*keeps_helpers=*/run_->plan().seconds > 0.001);
  } else {
    const std::vector<Device*> devices = run_->plan().devices();
    feed(devices, [&] {
      run_->advance(kLongestStepSeconds);
      for (Device* device : devices) {
        if (const auto warning = device->stream().take_warning())
          log_warning(text("{}: {}", device->name(), *warning));
      }
    });
    state = run_->poll(wake);
  }
  const std::shared_ptr<Transfer>& transfer = batch_.first().ticket->request().transfer;
  if (transfer && state != Run::State::Done && !batch_.first().subnet)
    transfer->report(run_->progress());
  return state;
}

std::vector<Batch> Execution::finish(const std::exception_ptr& failure) && {
  metrics().record_traffic(run_->halo_bytes(), run_->spill_bytes());
  run_.reset();
  joined_inputs_.reset();
  if (failure) return batch_.fail(failure);

  if (const std::optional<SubnetRun>& subnet = batch_.first().subnet) {
    subnet->then();
    return {};
  }
  std::optional<int64_t> run_samples = batch_.samples();
  Interval samples;
  for (PreparedRequest& member : batch_.members) {
    samples = {samples.end, samples.end + member.samples};
    std::vector<StoredTensor> results = batch_.is_lone() ? std::move(results_) : results_;
    if (!batch_.is_lone()) {
      for (StoredTensor& result : results) result = result.samples(samples);
    }
    const std::shared_ptr<Ticket> ticket = member.ticket;
    auto deliver = [counted = std::exchange(run_samples, std::nullopt),
                    delivery = Delivery(resources_)](const PreparedRequest& request,
                                                     const std::vector<StoredTensor>& outputs) {
      hand_over(request, outputs, counted, delivery);
    };
    ticket->run(nullptr, "", [&, request = std::move(member), made = std::move(results)] mutable {
      ticket->model().tail ? start_tail(std::move(request), made, resources_, deliver)
                           : deliver(request, made);
    });
  }
  return {};
}

}  // namespace convserve
