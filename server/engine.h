#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/devices.h"
#include "server/metrics.h"
#include "server/repository.h"
#include "server/request.h"
#include "server/workers.h"

namespace convserve {

struct EngineOptions {
  DeviceOptions device;
  size_t plan_cache_size = 32;
  int max_queue_size = 256;
  int64_t max_image_pixels = int64_t{1} << 27;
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

  const Repository& repository() const { return repository_; }
  Metrics& metrics() { return metrics_; }

 private:
  struct Job;
  using JobPointer = std::unique_ptr<Job>;
  // A stage returns the one that follows it, or none when the reply is ready.
  struct Next {
    Workers* workers = nullptr;
    Next (Engine::*stage)(Job&) = nullptr;
  };

  Next admit(Job& job);
  Next decode(Job& job);
  Next compute(Job& job);
  Next encode(Job& job);
  void proceed(JobPointer job, Next next);
  void leave_queue(Job& job);
  void finish(JobPointer job, Reply reply);

  const EngineOptions options_;
  std::unique_ptr<Device> device_;
  Metrics metrics_;
  Repository repository_;

  std::mutex mutex_;
  std::condition_variable finished_;
  int unfinished_ = 0;
  std::map<std::string, int> waiting_;

  Workers codecs_;
  // One thread does all of the device's work, planning included: each thread that called oneDNN
  // would get its own OpenMP team.
  Workers device_thread_{1};
};

}  // namespace convserve
