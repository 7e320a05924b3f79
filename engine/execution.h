#pragma once

#include "engine/batch.h"
#include "engine/delivery.h"
#include "runtime/run.h"

namespace convserve {

// The fourth stage: one batch's run on its devices.
//
// It decides where the tensors lie, in memory or in a pipe, and claims that room. It starts the
// threads that decode streamed images, and hands each request's results to the delivery. It never
// computes or waits by itself: the dispatcher gives its run turns, and makes every call.
class Execution {
 public:
  // From the model's cache, or newly made. Throws DeviceFull if it should be tried again later.
  static std::shared_ptr<const Plan> plan(Batch& batch, const std::vector<Device*>& devices,
                                          const Resources& resources);

  // Takes the batch's requests, unless it throws. DeviceFull again means to try later.
  Execution(Batch& batch, std::shared_ptr<const Plan> plan, const Resources& resources);

  Run& run() const { return *run_; }
  void check_wanted() const { batch_.check_wanted(); }
  void report_progress() const;

  // Gives back the run's memory. Returns the requests that are to be tried again, if it failed.
  std::vector<Batch> finish(const std::exception_ptr& failure) &&;

 private:
  void start_streams(const std::vector<StoredTensor>& inputs);

  // First, so that its tickets go last.
  Batch batch_;
  const Resources& resources_;
  // For the copies of the requests' inputs, if there are several requests.
  std::unique_ptr<Claim> joined_inputs_;
  // For each of the graph's outputs.
  std::vector<StoredTensor> results_;
  std::unique_ptr<Run> run_;
};

}  // namespace convserve
