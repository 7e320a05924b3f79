#include "server/job.h"

#include <algorithm>

#include "backends/reference/reference.h"
#include "graph/text.h"
#include "runtime/spool.h"
#include "server/batch.h"

namespace convserve {
namespace {

// Below this, handing a reply to another thread costs more than copying it on the device's.
constexpr int64_t kSmallReply = 1 << 16;
// A larger result is turned into its mask or file as it is made, and never held whole.
constexpr int64_t kLargestHeldResult = int64_t{32} << 20;

AxisOrder order_of(const PreparedInput& input, const AxisOrder& planned) {
  return input.image ? input.image->order() : input.order.value_or(planned);
}

int64_t held_by_spool(int64_t size) {
  return std::min(size, Spool::kPagesInMemory * Spool::kPageBytes);
}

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
    input_bytes_ += held_by_spool(input.stream->size());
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
  const std::vector<std::shared_ptr<ByteStore>> streams = streams_;
  lock.unlock();
  for (const std::shared_ptr<ByteStore>& stream : streams) stream->abort(error);
  services_.dispatcher.poke();
}

void Job::end_part() {
  {
    const std::scoped_lock lock(mutex_);
    if (--parts_ > 0) return;
  }
  place_in_queue_.reset();
  for (const std::shared_ptr<ByteStore>& stream : streams_) {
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
  inputs_ = inference_.prepare_inputs(services_.max_image_pixels, response_);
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
         std::ranges::all_of(inputs_, [&](const PreparedInput& input) {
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
  const PlanCache::Lookup lookup = model_->plans.get(std::move(inputs), devices);
  count_lookup(lookup.was_cached);
  if (lookup.was_cached) return lookup;
  metrics_->record_evictions(lookup.evictions);
  record_stage(Stage::Compile, since_last_stage_.lap());
  if (services_.saved_shapes != nullptr) services_.saved_shapes->save_soon(*model_);
  return lookup;
}

std::shared_ptr<const Plan> Job::plan(const std::vector<Device*>& devices) {
  PlanKey bound;
  bound.reserve(inputs_.size());
  for (const PreparedInput& input : inputs_) bound.push_back({input.type, input.value});
  return look_up(std::move(bound), devices).plan;
}

std::shared_ptr<ByteStore> Job::new_spool(const TensorType& type, int64_t& bytes) const {
  buffers_->grow_to(bytes += held_by_spool(type.bytes()));
  return std::make_shared<Spool>(type.bytes(), services_.spill_folder);
}

StoredTensor Job::store_input(const PreparedInput& input, const AxisOrder& order,
                              int64_t& bytes) const {
  if (input.value) return StoredTensor(*input.value);
  return {input.type, order, input.image ? new_spool(input.type, bytes) : input.stream};
}

Job::Output Job::store_output(const OutputForm& form, const Plan& plan, int64_t& bytes) const {
  const TensorType& type = plan.outputs[form.index()];
  const bool is_streamed = request_.transfer != nullptr;
  with_context("output " + in_quotes(form.name()), [&] { form.check(type, is_streamed); });
  const bool is_too_large_to_hold = form.shrinks(type) && type.bytes() > kLargestHeldResult &&
                                    (!form.encodes() || type.shape[0] == 1);
  if (is_streamed || is_too_large_to_hold) {
    const AxisOrder order = form.order_for(type, plan.output_orders[form.index()]);
    return {form, {type, order, new_spool(type, bytes)}, order, std::nullopt};
  }
  require_one_message(type.bytes());
  buffers_->grow_to(bytes += type.bytes());
  const Tensor tensor(type);
  return {form, StoredTensor(tensor), {}, tensor};
}

void Job::leave_queue() {
  if (!place_in_queue_) return;
  place_in_queue_.reset();
  expiry_.reset();
  record_stage(Stage::Queue, seconds_queued_);
}

std::unique_ptr<Run> Job::start(std::shared_ptr<const Plan> plan) {
  int64_t bytes = input_bytes_;
  RunTensors tensors{.spill_folder = services_.spill_folder};
  std::vector<AxisOrder> input_orders(request_.inputs.size());
  for (const PreparedInput& input : inputs_) {
    const AxisOrder order = order_of(input, plan->input_orders[tensors.inputs.size()]);
    tensors.inputs.push_back(store_input(input, order, bytes));
    if (!input.stream) continue;
    // A config's reshape gives the client's tensor other axes, but then both are row-major.
    const size_t sent_rank = request_.inputs[input.sent_index].shape.size();
    input_orders[input.sent_index] = sent_rank == order.size() ? order : row_major_order(sent_rank);
  }
  tail_inputs_.clear();
  for (size_t i = 0; i < plan->outputs.size(); ++i) {
    if (model_->tail) {
      buffers_->grow_to(bytes += plan->outputs[i].bytes());
      tensors.outputs.emplace_back(tail_inputs_.emplace_back(plan->outputs[i]));
    } else {
      tensors.outputs.emplace_back(plan->outputs[i], plan->output_orders[i], nullptr);
    }
  }
  std::vector<Output> outputs;
  for (const OutputForm& form : inference_.outputs()) {
    if (model_->tail) break;
    tensors.outputs[form.index()] = outputs.emplace_back(store_output(form, *plan, bytes)).stored;
  }

  std::unique_ptr<Run> run = Run::start(std::move(plan), tensors);

  outputs_ = std::move(outputs);
  leave_queue();
  if (request_.transfer) {
    request_.transfer->accept(response_, input_orders);
  } else {
    response_.outputs.resize(outputs_.size());
  }
  start_pumps(tensors.inputs);
  return run;
}

void Job::start_pumps(const std::vector<StoredTensor>& inputs) {
  {
    const std::scoped_lock lock(mutex_);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs_[i].image) streams_.push_back(inputs[i].bytes());
    }
    for (const Output& output : outputs_) streams_.push_back(output.stored.bytes());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs_[i].image) continue;
    start_part(&services_.pumps, "input " + in_quotes(model_->served.inputs[i].port.name),
               [this, i, target = inputs[i]] { inputs_[i].image->write_to(target); });
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!outputs_[i].tensor) start_pump(i);
  }
}

void Job::start_pump(size_t output) {
  const auto open = [this, output](const OutputHeader& header) -> std::unique_ptr<OutputSink> {
    if (request_.transfer) return request_.transfer->open_output(output, header);
    return std::make_unique<OutputCollector>(header, response_.outputs[output]);
  };
  const Output& result = outputs_[output];
  start_part(&services_.pumps, "output " + in_quotes(result.form.name()),
             [&result, open] { result.form.stream(result.stored, result.order, open); });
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

void Job::deliver(const std::vector<Tensor>& results) {
  const bool is_streamed = request_.transfer != nullptr;
  for (const OutputForm& form : inference_.outputs()) {
    const Tensor& result = results[form.index()];
    with_context("output " + in_quotes(form.name()),
                 [&] { form.check(result.type(), is_streamed); });
    buffers_->grow(result.type().bytes());
    outputs_.push_back({form, StoredTensor(result),
                        form.order_for(result.type(), row_major_order(result.shape().size())),
                        result});
  }
  if (is_streamed) {
    for (size_t i = 0; i < outputs_.size(); ++i) start_pump(i);
  } else {
    response_.outputs.resize(outputs_.size());
    make_held_outputs();
  }
}

void Job::make_held_outputs() {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const std::optional<Tensor>& tensor = outputs_[i].tensor;
    if (!tensor) continue;
    const OutputForm& form = outputs_[i].form;
    const bool is_quick = tensor->type().bytes() < kSmallReply && !form.encodes();
    start_part(is_quick ? nullptr : &services_.codecs, "output " + in_quotes(form.name()),
               [this, i, &form, result = *tensor] { response_.outputs[i] = form.make(result); });
  }
}

}  // namespace convserve
