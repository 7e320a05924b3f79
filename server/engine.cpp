#include "server/engine.h"

#include <chrono>
#include <future>

#include "backends/host.h"
#include "graph/text.h"
#include "runtime/run.h"
#include "server/inference.h"
#include "server/log.h"

namespace convserve {
namespace {

class Stopwatch {
 public:
  // Seconds since the last lap, or since it was made.
  double lap() {
    const auto before = std::exchange(start_, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(start_ - before).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Below this, handing a reply to another thread costs more than copying it on the device's.
constexpr int64_t kSmallReply = 1 << 16;

}  // namespace

struct Engine::Job {
  Request request;
  Callback done;
  Stopwatch since_arrival;
  Stopwatch since_last_stage;
  double seconds_queued = 0;
  bool is_waiting = false;
  ModelMetrics* metrics = nullptr;
  std::shared_ptr<Model> model;
  std::unique_ptr<Inference> inference;
  // The graph's inputs, and later its outputs.
  std::vector<Tensor> tensors;
  Response response;

  void end_stage(Stage stage) { metrics->record_stage(stage, since_last_stage.lap()); }
};

Engine::Engine(const EngineOptions& options)
    : options_(options),
      device_(open_device(options.device)),
      metrics_(*device_),
      codecs_(options.device.threads.value_or(HostResources::detect().threads)) {}

Engine::~Engine() {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return unfinished_ == 0; });
}

void Engine::announce(const ModelSource& source) {
  repository_.put({.name = source.name, .version = source.version});
}

void Engine::load(const ModelSource& source) {
  ModelEntry entry{.name = source.name, .version = source.version};
  try {
    entry.model = load_model(source, *device_, options_.plan_cache_size);
    if (const auto types = fixed_input_types(*entry.model)) {
      std::packaged_task<void()> plan([&] { entry.model->plans.get(*types); });
      std::future<void> planned = plan.get_future();
      device_thread_.post(std::move(plan));
      planned.get();
    }
  } catch (const std::exception& exception) {
    const Error error = Error::from(exception);
    repository_.put(
        {.name = source.name, .version = source.version, .failure = as_utf8(error.what())});
    throw error.within("model " + in_quotes(source.name));
  }
  metrics_.of_model(source.name, source.version);
  repository_.put(std::move(entry));
}

void Engine::infer(Request request, Callback done) {
  {
    const std::scoped_lock lock(mutex_);
    ++unfinished_;
  }
  proceed(std::make_unique<Job>(std::move(request), std::move(done)), {.stage = &Engine::admit});
}

void Engine::proceed(JobPointer job, Next next) {
  try {
    while (next.stage != nullptr && next.workers == nullptr) next = (this->*next.stage)(*job);
  } catch (const std::exception& exception) {
    Error error = Error::from(exception);
    if (job->model) error = error.within("model " + in_quotes(job->model->name));
    if (error.code() == Code::Internal) log_error(error.what());
    finish(std::move(job), std::unexpected(error));
    return;
  }
  if (next.workers == nullptr) {
    Response response = std::move(job->response);
    finish(std::move(job), std::move(response));
    return;
  }
  next.workers->post([this, job = std::move(job), stage = next.stage] mutable {
    job->seconds_queued += job->since_last_stage.lap();
    proceed(std::move(job), {.stage = stage});
  });
}

Engine::Next Engine::admit(Job& job) {
  const ModelEntry entry = repository_.find(job.request.model, job.request.version);
  job.metrics = &metrics_.of_model(entry.name, entry.version);
  job.model = entry.ready_model();
  if (job.request.defect) throw Error(*job.request.defect);
  job.inference = std::make_unique<Inference>(job.model->served, job.request);
  job.response = {.model = entry.name, .version = entry.version};
  {
    const std::scoped_lock lock(mutex_);
    if (waiting_[entry.name] >= options_.max_queue_size) {
      fail(Code::Unavailable,
           "{} requests are already waiting; try again, or raise --max-queue-size",
           options_.max_queue_size);
    }
    ++waiting_[entry.name];
  }
  job.is_waiting = true;
  job.metrics->change_queue_depth(1);
  return {job.inference->has_images() ? &codecs_ : nullptr, &Engine::decode};
}

Engine::Next Engine::decode(Job& job) {
  job.request.check_wanted();
  job.tensors = job.inference->prepare_inputs(options_.max_image_pixels, job.response);
  job.end_stage(Stage::Decode);
  return {&device_thread_, &Engine::compute};
}

Engine::Next Engine::compute(Job& job) {
  leave_queue(job);
  job.metrics->record_stage(Stage::Queue, job.seconds_queued);
  job.request.check_wanted();
  const PlanCache::Lookup lookup = job.model->plans.get(job.tensors);
  job.metrics->record_plan_lookup(lookup.was_cached, lookup.evictions);
  if (!lookup.was_cached) job.end_stage(Stage::Compile);

  Run run(lookup.plan, std::move(job.tensors));
  for (Stopwatch busy; !run.is_done(); metrics_.add_busy_time(busy.lap())) {
    job.request.check_wanted();
    run.advance();
  }
  job.tensors = run.finish();
  job.end_stage(Stage::Compute);
  job.metrics->record_batch(job.inference->batch_size());

  int64_t bytes = 0;
  for (const Tensor& tensor : job.tensors) bytes += tensor.type().bytes();
  const bool is_quick = bytes < kSmallReply && !job.inference->encodes_images();
  return {is_quick ? nullptr : &codecs_, &Engine::encode};
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): every stage has one type.
Engine::Next Engine::encode(Job& job) {
  job.inference->add_outputs(job.tensors, job.response);
  job.end_stage(Stage::Encode);
  return {};
}

void Engine::leave_queue(Job& job) {
  if (!std::exchange(job.is_waiting, false)) return;
  job.metrics->change_queue_depth(-1);
  const std::scoped_lock lock(mutex_);
  --waiting_[job.model->name];
}

void Engine::finish(JobPointer job, Reply reply) {
  leave_queue(*job);
  ModelMetrics& metrics = job->metrics != nullptr ? *job->metrics : metrics_.of_model("", "");
  metrics.record_request(reply ? std::nullopt : std::optional(reply.error().code()),
                         job->since_arrival.lap());
  Callback done = std::move(job->done);
  job.reset();
  done(std::move(reply));
  const std::scoped_lock lock(mutex_);
  --unfinished_;
  finished_.notify_all();
}

}  // namespace convserve
