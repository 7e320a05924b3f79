#pragma once

#include "backends/executors.h"
#include "engine/batch.h"
#include "engine/delivery.h"
#include "runtime/run.h"

namespace convserve {

// The fourth stage: one batch's run on its devices.
//
// It decides where the tensors lie, in memory or in a pipe, and claims that room. It starts the
// threads that decode streamed images, and hands each request's results to the delivery. The
// dispatcher decides when it has a turn, and one thread at a time calls it.
class Execution {
 public:
  // Null if the model's cache has none.
  static std::shared_ptr<const Plan> cached_plan(Batch& batch, const std::vector<Device*>& devices);
  // This takes time. Throws DeviceFull if it should be tried again later.
  static std::shared_ptr<const Plan> plan(Batch& batch, const std::vector<Device*>& devices,
                                          const Resources& resources);
  // True if the batch's inputs are streamed tensors, of which nothing has come. The client is then
  // told how to send them, and the request holds no memory and no place in the queue until `wake`.
  static bool awaits_client(Batch& batch, const Plan& plan, const Resources& resources,
                            const Wake& wake);

  // Takes the batch's requests, unless it throws. DeviceFull again means to try later.
  Execution(Batch& batch, std::shared_ptr<const Plan> plan, const Resources& resources);

  ModelMetrics& metrics() const { return batch_.first().ticket->timer().metrics(); }
  void check_wanted() const { batch_.check_wanted(); }
  // Computes for a short time on these cores, or waits while other devices do. If the result is
  // Waiting, `wake` is called when the run may be able to go on.
  Run::State take_turn(Cores cores, const Wake& wake);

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
