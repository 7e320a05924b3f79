#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "server/job.h"
#include "server/metrics.h"
#include "server/repository.h"
#include "server/request.h"

namespace convserve {

struct EngineOptions {
  DeviceOptions device;
  size_t plan_cache_size = 32;
  int max_queue_size = 256;
  int64_t max_image_pixels = int64_t{1} << 27;
  // Empty for the default.
  std::string spill_folder;
};

// Takes requests through decoding, computing and encoding. Front ends reach the models only here.
class Engine {
 public:
  using Callback = std::move_only_function<void(Reply)>;

  explicit Engine(const EngineOptions& options);
  // Waits for the requests that it has accepted.
  ~Engine();

  // Lists the model as loading.
  void announce(const ModelSource& source);
  // A failure is thrown, and also listed as the model's state.
  void load(const ModelSource& source);

  // Calls `done` once, from any thread, after the request's metrics are recorded.
  void infer(Request request, Callback done);
  // Tells it that some request's check_wanted() has begun to throw.
  void recheck_requests() { dispatcher_.poke(); }

  // False once a device has failed for good.
  bool is_live() const;

  const Devices& devices() const { return devices_; }
  const Repository& repository() const { return repository_; }
  Metrics& metrics() { return metrics_; }
  const std::filesystem::path& spill_folder() const { return services_.spill_folder; }

 private:
  void plan_fixed_shape(Model& model);
  void drop_unused_plans();
  // The place is given up when the result goes.
  std::shared_ptr<void> join_queue(const std::string& model, ModelMetrics& metrics);

  const EngineOptions options_;
  Devices devices_;
  Metrics metrics_;
  Repository repository_;

  std::mutex mutex_;
  std::condition_variable finished_;
  int unfinished_ = 0;
  std::map<std::string, int> waiting_;

  Workers codecs_;
  Workers pumps_{Workers::kAsManyAsNeeded};
  Dispatcher dispatcher_;
  const Job::Services services_;
};

}  // namespace convserve
