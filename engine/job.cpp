#include "engine/job.h"

#include <algorithm>

#include "backends/reference/reference.h"
#include "base/text.h"
#include "engine/batching.h"
#include "engine/slow_layers.h"
#include "io/spool.h"

namespace convserve {
namespace {

std::optional<Clock::time_point> expiry_of(const Request& request, const Scheduling& policy) {
  std::chrono::microseconds timeout = policy.queue_timeout;
  const std::chrono::microseconds asked(request.timeout_microseconds);
  const std::chrono::microseconds longest = timeout.count() > 0 ? timeout : std::chrono::years(1);
  if (policy.allows_shorter_timeout && asked.count() > 0 && asked < longest) timeout = asked;
  return timeout.count() > 0 ? std::optional(Clock::now() + timeout) : std::nullopt;
}

}  // namespace

Job::Job(const Services& services, Request request, std::shared_ptr<Model> model,
         std::shared_ptr<ModelMetrics> metrics)
    : services_(services),
      request_(std::move(request)),
      model_(std::move(model)),
      metrics_(std::move(metrics)),
      inference_(model_->served, request_, services.max_tensor_rank),
      buffers_(std::make_shared<Claim>(services.buffers)),
      input_bytes_(request_.message_bytes),
      expiry_(expiry_of(request_, model_->scheduling)),
      priority_(request_.priority >= 1 && request_.priority <= model_->scheduling.priority_levels
                    ? request_.priority
                    : model_->scheduling.default_priority),
      response_{.model = model_->name, .version = model_->version} {
  for (const WireTensor& input : request_.inputs) {
    if (!input.stream) continue;
    streams_.push_back(input.stream);
    input_bytes_ += Spool::bytes_in_memory(input.stream->size());
  }
  // New requests leave room for the replies of those that were accepted.
  buffers_->grow(input_bytes_, services.buffers->limit() / 4);
}

void Job::begin(std::shared_ptr<void> place_in_queue, Done done) {
  place_in_queue_ = std::move(place_in_queue);
  done_ = std::move(done);
  Workers& decoders = streams_.empty() ? services_.codecs : services_.pumps;
  start_part(inference_.has_images() ? &decoders : nullptr, "", [this] { decode(); });
}

void Job::start_part(Workers* workers, std::string context, std::move_only_function<void()> work) {
  {
    const std::scoped_lock lock(mutex_);
    ++parts_;
  }
  auto part = [job = shared_from_this(), context = std::move(context),
               work = std::move(work)] mutable {
    try {
      work();
    } catch (const std::exception& exception) {
      job->fail(context.empty() ? Error::from(exception) : Error::from(exception).within(context));
    }
    job->end_part();
  };
  workers != nullptr ? workers->post(std::move(part)) : part();
}

void Job::fail(const Error& error) {
  std::unique_lock lock(mutex_);
  if (failure_) return;
  failure_ = error;
  const std::vector<std::shared_ptr<ByteBuffer>> streams = streams_;
  lock.unlock();
  for (const std::shared_ptr<ByteBuffer>& stream : streams) stream->abort(error);
  services_.dispatcher.poke();
}

void Job::end_part() {
  {
    const std::scoped_lock lock(mutex_);
    if (--parts_ > 0) return;
  }
  place_in_queue_.reset();
  for (const std::shared_ptr<ByteBuffer>& stream : streams_) {
    spill_bytes_ += stream->bytes_written_to_disk();
  }
  metrics_->record_traffic(halo_bytes_, spill_bytes_);
  response_.buffers = std::move(buffers_);
  Reply reply = std::move(response_);
  try {
    if (failure_) throw Error(*failure_);
    int64_t bytes = 0;
    for (const WireTensor& output : reply->outputs) bytes += std::ssize(output.bytes);
    require_one_message(bytes);
    record_stage(Stage::Encode, since_last_stage_.lap());
  } catch (const Error& error) {
    reply = std::unexpected(error.within("model " + in_quotes(model_->name)));
  }
  // Before the reply, so that its spill files have gone by then.
  inputs_.clear();
  fit_ = {};
  outputs_.clear();
  streams_.clear();
  std::exchange(done_, nullptr)(std::move(reply), stage_seconds_);
}

void Job::record_stage(Stage stage, double seconds) {
  metrics_->record_stage(stage, seconds);
  stage_seconds_[std::to_underlying(stage)] += seconds;
}

void Job::check_wanted() {
  request_.check_wanted();
  if (expiry_ && Clock::now() >= *expiry_) {
    convserve::fail(Code::Unavailable, "it waited in the queue for longer than its timeout");
  }
  const std::scoped_lock lock(mutex_);
  if (failure_) throw Error(*failure_);
}

bool Job::is_wanted() {
  try {
    check_wanted();
    return true;
  } catch (const Error&) {
    return false;
  }
}

void Job::decode() {
  if (inference_.has_images()) seconds_queued_ += since_last_stage_.lap();
  check_wanted();
  inputs_ =
      inference_.prepare_inputs(services_.max_image_pixels, services_.spill_folder, response_);
  fit_ = fit_images(*model_, inference_, inputs_, response_);
  for (const PreparedInput& input : inputs_) {
    const bool was_decoded = request_.inputs[input.sent_index].datatype == kBytesDatatype;
    if (was_decoded && input.value) input_bytes_ += input.type.bytes();
  }
  buffers_->grow_to(input_bytes_);
  record_stage(Stage::Decode, since_last_stage_.lap());
  // The run is a part too, which finish() ends.
  const std::scoped_lock lock(mutex_);
  services_.dispatcher.submit(shared_from_this());
  ++parts_;
}

std::vector<TensorType> Job::input_types() const {
  std::vector<TensorType> types;
  types.reserve(inputs_.size());
  for (const PreparedInput& input : inputs_) types.push_back(input.type);
  return types;
}

bool Job::goes_before(const Work& waiting) const {
  if (model_->scheduling.priority_levels == 0) return false;
  const auto* other = dynamic_cast<const Job*>(&waiting);
  return other != nullptr && other->model_ == model_ && priority_ < other->priority_;
}

std::string_view Job::input_bytes(size_t input) const {
  return inputs_[input].value.transform(&Tensor::bytes).value_or("");
}

bool Job::can_share_a_run() const {
  return model_->merges_requests && !must_run_alone_ && !request_.transfer && samples() > 0 &&
         fit_.excerpt == Excerpt{} && std::ranges::all_of(inputs_, [&](const PreparedInput& input) {
           return input.value && !input.type.shape.empty() && input.type.shape[0] == samples();
         });
}

Dispatcher::Company Job::gather(std::span<const std::shared_ptr<Work>> behind,
                                const std::vector<Device*>& devices) {
  return form_batch(shared_from_this(), behind, devices);
}

void Job::retry_alone() {
  must_run_alone_ = true;
  services_.dispatcher.resubmit(shared_from_this());
}

void Job::count_lookup(bool was_cached) {
  if (!std::exchange(has_looked_up_plan_, true)) metrics_->record_plan_lookup(was_cached);
}

PlanCache::Lookup Job::look_up(PlanKey inputs, const std::vector<Device*>& devices) {
  stop_waiting();
  const PlanCache::Lookup lookup = model_->plans.get(std::move(inputs), devices, fit_.excerpt);
  count_lookup(lookup.was_cached);
  if (lookup.was_cached) return lookup;
  warn_of_slow_layers(model_->name, *lookup.plan);
  metrics_->record_evictions(lookup.evictions);
  record_stage(Stage::Compile, since_last_stage_.lap());
  if (services_.saved_shapes != nullptr) services_.saved_shapes->save_soon(*model_);
  return lookup;
}

std::shared_ptr<const Plan> Job::plan(const std::vector<Device*>& devices) {
  try {
    return look_up(bound_inputs(inputs_), devices).plan;
  } catch (const Error& error) {
    if (inference_.has_images()) throw;
    throw with_size_advice(error, *model_, bound_inputs(inputs_));
  }
}

void Job::leave_queue() {
  if (!place_in_queue_) return;
  place_in_queue_.reset();
  expiry_.reset();
  record_stage(Stage::Queue, seconds_queued_);
}

void Job::after_turn(const Run& run) {
  halo_bytes_ = run.halo_bytes();
  spill_bytes_ = run.spill_bytes();
  if (request_.transfer) request_.transfer->report(run.progress());
}

void Job::end_computing() {
  const double seconds = since_last_stage_.lap();
  record_stage(Stage::Compute, seconds);
  metrics_->record_run(samples(), seconds);
  if (request_.transfer) request_.transfer->report(1);
}

void Job::finish(std::exception_ptr failure) {
  start_part(model_->tail && !failure ? &services_.codecs : nullptr, "", [this, failure] {
    if (failure) std::rethrow_exception(failure);
    if (const std::optional<Graph>& tail = model_->tail) {
      run_tail(*tail);
    } else {
      end_computing();
      make_held_outputs();
    }
  });
  end_part();
}

void Job::run_tail(const Graph& tail) {
  const Evaluator evaluate = [&](const Op& op, const std::vector<const Tensor*>& inputs,
                                 TensorType output) {
    check_wanted();
    buffers_->grow(output.bytes());
    return reference::evaluate(op, inputs, std::move(output));
  };
  const std::vector<Tensor> results =
      evaluate_graph(tail, std::exchange(tail_inputs_, {}), evaluate);
  end_computing();
  deliver(results);
}

void Job::finish_with(const std::vector<Tensor>& results) {
  start_part(nullptr, "", [&] {
    check_wanted();
    record_stage(Stage::Compute, since_last_stage_.lap());
    deliver(results);
  });
  end_part();
}

}  // namespace convserve
