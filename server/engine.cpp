#include "server/engine.h"

#include <algorithm>

#include "backends/host.h"
#include "graph/text.h"
#include "runtime/file_bytes.h"
#include "server/log.h"

namespace convserve {

Engine::Engine(const EngineOptions& options)
    : options_(options),
      devices_(options.device),
      metrics_(devices_.all()),
      codecs_(options.device.threads.value_or(HostResources::detect().threads)),
      dispatcher_(devices_, [this] { drop_unused_plans(); }),
      services_{dispatcher_, codecs_, pumps_, options.max_image_pixels,
                options.spill_folder.empty() ? default_spill_folder()
                                             : std::filesystem::path(options.spill_folder)} {
  // So that a folder that cannot be written shows now, not in the first large request.
  if (!options.spill_folder.empty()) FileBytes::create_spill(options.spill_folder);
}

Engine::~Engine() {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return unfinished_ == 0; });
}

bool Engine::is_live() const {
  return std::ranges::none_of(devices_.all(),
                              [](Device* device) { return device->stream().is_broken(); });
}

void Engine::announce(const ModelSource& source) {
  repository_.put({.name = source.name, .version = source.version});
}

void Engine::plan_fixed_shape(Model& model) {
  const std::optional<std::vector<BoundInput>> inputs = fixed_inputs(model);
  if (!inputs) return;
  try {
    dispatcher_.call([&] { model.plans.get(*inputs, devices_.first_choice(types_of(*inputs))); });
  } catch (const Error& error) {
    // Its first request will make room.
    if (error.code() != Code::DeviceFull) throw;
  }
}

void Engine::load(const ModelSource& source) {
  ModelEntry entry{.name = source.name, .version = source.version};
  try {
    entry.model = load_model(source, options_.plan_cache_size);
    plan_fixed_shape(*entry.model);
  } catch (const std::exception& exception) {
    const Error error = Error::from(exception);
    repository_.put(
        {.name = source.name, .version = source.version, .failure = as_utf8(error.what())});
    throw error.within("model " + in_quotes(source.name));
  }
  metrics_.of_model(source.name, source.version);
  repository_.put(std::move(entry));
}

void Engine::drop_unused_plans() {
  for (const ModelEntry& entry : repository_.entries()) {
    if (!entry.model) continue;
    metrics_.of_model(entry.name, entry.version).record_evictions(entry.model->plans.drop_unused());
  }
}

std::shared_ptr<void> Engine::join_queue(const std::string& model, ModelMetrics& metrics) {
  const std::scoped_lock lock(mutex_);
  int& waiting = waiting_[model];
  if (waiting >= options_.max_queue_size) {
    fail(Code::Unavailable, "{} requests are already waiting; try again, or raise --max-queue-size",
         options_.max_queue_size);
  }
  ++waiting;
  metrics.change_queue_depth(1);
  return {&waiting, [this, &metrics](int* count) {
            metrics.change_queue_depth(-1);
            const std::scoped_lock leaving(mutex_);
            --*count;
          }};
}

void Engine::infer(Request request, Callback done) {
  Stopwatch since_arrival;
  {
    const std::scoped_lock lock(mutex_);
    ++unfinished_;
  }
  ModelMetrics* metrics = nullptr;
  std::shared_ptr<Job> job;
  std::shared_ptr<void> place;
  std::optional<Error> refusal;
  try {
    const ModelEntry entry = repository_.find(request.model, request.version);
    metrics = &metrics_.of_model(entry.name, entry.version);
    const std::shared_ptr<Model>& model = entry.ready_model();
    with_context("model " + in_quotes(entry.name), [&] {
      if (request.defect) throw Error(*request.defect);
      job = std::make_shared<Job>(services_, std::move(request), model, *metrics);
      place = join_queue(entry.name, *metrics);
    });
  } catch (const std::exception& exception) {
    refusal = Error::from(exception);
  }
  if (metrics == nullptr) metrics = &metrics_.of_model("", "");

  auto reply_with = [this, metrics, since_arrival, done = std::move(done)](Reply reply) mutable {
    if (!reply && reply.error().code() == Code::Internal) log_error(reply.error().what());
    metrics->record_request(reply ? std::nullopt : std::optional(reply.error().code()),
                            since_arrival.lap());
    std::exchange(done, nullptr)(std::move(reply));
    const std::scoped_lock lock(mutex_);
    --unfinished_;
    finished_.notify_all();
  };
  if (refusal) {
    reply_with(std::unexpected(*refusal));
  } else {
    job->begin(std::move(place), std::move(reply_with));
  }
}

}  // namespace convserve
