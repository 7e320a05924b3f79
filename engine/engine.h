#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "engine/dispatcher.h"
#include "engine/metrics.h"
#include "engine/request.h"
#include "repository/repository.h"
#include "repository/saved_shapes.h"
#include "runtime/watchdog.h"

namespace convserve {

struct EngineOptions {
  DeviceOptions device;
  size_t plan_cache_size = 32;
  int max_queue_size = 256;
  // A fifth of the host's or cgroup's memory if not given.
  std::optional<int64_t> max_queue_bytes;
  std::optional<int64_t> max_spill_bytes;
  int64_t max_image_pixels = int64_t{1} << 27;
  size_t max_tensor_rank = kMaxRank;
  // Empty for the default.
  std::string spill_folder;
  // Empty for none.
  std::string cache_folder;
  bool warms_up = true;
};

// Answers requests for the models in its repository. Every transport, and the command line, reaches
// the models only through infer():
//
//   Engine engine(options);
//   engine.serve(source_at("net.onnx"));
//   engine.infer({.model = "net", .inputs = {WireTensor::of("x", x)}}, [](Reply reply) { ... });
//
// A request goes through Admission, Preparation, the Dispatcher's queue, Execution and Delivery,
// and is answered when the last of them lets go of its Ticket. The engine owns the devices and
// threads that they use, and opens no socket. Any thread may call it.
class Engine {
 public:
  using Callback = std::move_only_function<void(Reply)>;

  explicit Engine(const EngineOptions& options);
  // Waits for the requests that it has accepted.
  ~Engine();

  // As it is listed while it loads.
  ModelEntry entry_for(const ModelSource& source);
  // Loads and warms a version, which requests can name once it is put in the repository.
  std::shared_ptr<Model> load(const ModelSource& source);
  // Both of those, for a model that has this version alone.
  std::shared_ptr<Model> serve(const ModelSource& source);

  // Calls `done` once, from any thread, after the request's metrics are recorded.
  void infer(Request request, Callback done);
  // Tells it that some request's check_wanted() has begun to throw.
  void recheck_requests() { dispatcher_.poke(); }

  // False once a device has failed for good.
  bool is_live() const;

  const Devices& devices() const { return devices_; }
  Repository& repository() { return repository_; }
  Metrics& metrics() { return metrics_; }
  Watchdog& watchdog() { return watchdog_; }
  const SpillFolder& spill_folder() const { return resources_.spill_folder; }
  const ByteBudget& buffers() const { return *buffers_; }
  // For what a transport holds before the engine has the request.
  std::shared_ptr<Claim> new_claim() const { return std::make_shared<Claim>(buffers_); }

 private:
  std::vector<PlanKey> shapes_used_before(const Model& model);
  void drop_unused_plans();
  void report_damage(const Device& device, const std::string& damage);
  // Counts a request as unfinished until the result is called, which records it and calls `done`.
  Ticket::Done track(std::shared_ptr<ModelMetrics> metrics, Callback done);

  const EngineOptions options_;
  const std::shared_ptr<ByteBudget> buffers_;
  Devices devices_;
  Metrics metrics_;
  const std::shared_ptr<ModelMetrics> unknown_model_metrics_;
  const std::unique_ptr<SavedShapes> saved_shapes_;
  Repository repository_;

  std::mutex mutex_;
  std::condition_variable finished_;
  int unfinished_ = 0;

  // The threads are declared after what their tasks use, so that they are joined first.
  const Resources resources_;
  Admission admission_;
  Preparation preparation_;
  Workers decoders_;
  Workers encoders_;
  Workers pumps_{Workers::kAsManyAsNeeded};
  Dispatcher dispatcher_;
  Watchdog watchdog_;
};

}  // namespace convserve
