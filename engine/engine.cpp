#include "engine/engine.h"

#include <malloc.h>

#include <algorithm>

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "engine/tiles_run.h"
#include "engine/version.h"
#include "engine/warm_up.h"

namespace convserve {
namespace {

std::unique_ptr<SavedShapes> open_saved_shapes(const EngineOptions& options,
                                               const Devices& devices) {
  if (options.cache_folder.empty()) return nullptr;
  std::vector<std::string> names;
  for (const Device* device : devices.all()) names.push_back(device->name());
  return std::make_unique<SavedShapes>(options.cache_folder,
                                       text("{} {}", join(names, ","), options.device.precision),
                                       version_report());
}

int count_threads(const EngineOptions& options) {
  return options.device.threads.value_or(HostResources::detect().threads);
}

Devices open_devices(DeviceOptions options, std::shared_ptr<ByteBudget> buffers) {
  options.host_buffers = std::move(buffers);
  return Devices(options);
}

}  // namespace

Engine::Engine(const EngineOptions& options)
    : options_(options),
      buffers_(make_buffer_budget(options.max_queue_bytes)),
      devices_(open_devices(options.device, buffers_)),
      metrics_(devices_.all(), buffers_),
      unknown_model_metrics_(metrics_.of_model("", "")),
      saved_shapes_(open_saved_shapes(options, devices_)),
      resources_{
          .decoders = decoders_,
          .encoders = encoders_,
          .pumps = pumps_,
          .buffers = buffers_,
          .spill_folder = SpillFolder(options.spill_folder,
                                      options.max_spill_bytes.value_or(INT64_MAX), buffers_),
          .saved_shapes = saved_shapes_.get(),
          .wake_dispatcher = [this] { dispatcher_.poke(); },
          .submit = [this](PreparedRequest request) { dispatcher_.submit(std::move(request)); }},
      admission_(resources_, {options.max_queue_size, options.max_tensor_rank}),
      preparation_(resources_, admission_, options.max_image_pixels),
      decoders_(count_threads(options)),
      encoders_(count_threads(options)),
      dispatcher_(devices_, resources_, [this] { drop_unused_plans(); }),
      watchdog_(devices_.all(), options.device.gpu.timeout_seconds,
                std::bind_front(&Engine::report_damage, this)) {
  for (const std::string& warning : devices_.warnings()) log_warning(warning);
  // So that a folder that cannot be written shows now, not in the first large request.
  if (!options.spill_folder.empty()) resources_.spill_folder.create_file();
}

Engine::~Engine() {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return unfinished_ == 0; });
}

bool Engine::is_live() const {
  return std::ranges::none_of(devices_.all(),
                              [](Device* device) { return device->stream().is_broken(); });
}

void Engine::report_damage(const Device& device, const std::string& damage) {
  log_error(text("device {} has failed, and gets no more work until the process is restarted: {}",
                 device.name(), damage));
  dispatcher_.poke();
}

ModelEntry Engine::entry_for(const ModelSource& source) {
  return {.name = source.name,
          .version = source.version,
          .metrics = metrics_.of_model(source.name, source.version)};
}

std::vector<PlanKey> Engine::shapes_used_before(const Model& model) {
  for (const ModelEntry& entry : repository_.versions_of(model.name)) {
    if (!entry.model) continue;
    std::vector<PlanKey> in_use = entry.model->plans.keys_in_use();
    if (!in_use.empty()) return in_use;
  }
  return saved_shapes_ ? saved_shapes_->read(model) : std::vector<PlanKey>{};
}

std::shared_ptr<Model> Engine::load(const ModelSource& source) {
  const auto give_memory_back = [&devices = devices_](Model* model) {
    delete model;
    for (Device* device : devices.all()) device->release_idle_memory();
    malloc_trim(0);
  };
  std::shared_ptr<Model> model(
      load_model(source, options_.plan_cache_size, /*with_digest=*/saved_shapes_ != nullptr)
          .release(),
      give_memory_back);
  if (options_.warms_up) {
    const std::shared_ptr<void> in_use = dispatcher_.expect_other_use();
    warm_up(*model, source.config, shapes_used_before(*model), devices_);
  }
  if (saved_shapes_) saved_shapes_->save_soon(*model);
  return model;
}

std::shared_ptr<Model> Engine::serve(const ModelSource& source) {
  ModelEntry entry = entry_for(source);
  repository_.put(source.name, {entry});
  entry.model = with_context("model " + in_quotes(source.name), [&] { return load(source); });
  entry.metrics->set_ready(true);
  repository_.put(source.name, {entry});
  return entry.model;
}

void Engine::drop_unused_plans() {
  for (const ModelEntry& entry : repository_.entries()) {
    if (!entry.model) continue;
    entry.metrics->record_evictions(entry.model->plans.drop_unused());
    for (const auto& subnet : entry.model->subnets) {
      entry.metrics->record_evictions(subnet->drop_unused_plans());
    }
  }
}

Ticket::Done Engine::track(std::shared_ptr<ModelMetrics> metrics, Callback done) {
  const std::scoped_lock lock(mutex_);
  ++unfinished_;
  return [this, metrics = std::move(metrics), since_arrival = Stopwatch(), done = std::move(done)](
             Reply reply, const StageSeconds& stages) mutable {
    if (!reply && reply.error().code() == Code::Internal) log_error(reply.error().what());
    std::exchange(metrics, nullptr)
        ->record_request(reply ? std::nullopt : std::optional(reply.error().code()),
                         since_arrival.lap(), stages);
    std::exchange(done, nullptr)(std::move(reply));
    const std::scoped_lock finishing(mutex_);
    --unfinished_;
    finished_.notify_all();
  };
}

void Engine::infer(Request request, Callback done) {
  ModelEntry entry{.metrics = unknown_model_metrics_};
  try {
    entry = repository_.find(request.model, request.version);
    entry.ready_model();
  } catch (const std::exception& exception) {
    track(entry.metrics, std::move(done))(std::unexpected(Error::from(exception)), {});
    return;
  }
  const auto ticket =
      std::make_shared<Ticket>(std::move(request), std::move(entry.model), entry.metrics,
                               resources_, track(entry.metrics, std::move(done)));
  const auto next = [this](PreparedRequest prepared) {
    if (prepared.runs_on_tiles) {
      start_tiles(std::move(prepared), resources_);
    } else if (prepared.ticket->request().lends_thread) {
      dispatcher_.submit_and_lead(std::move(prepared));
    } else {
      dispatcher_.submit(std::move(prepared));
    }
  };
  ticket->run(nullptr, "", [&] { preparation_.start(admission_.admit(ticket), next); });
}

}  // namespace convserve
