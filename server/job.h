#pragma once

#include <filesystem>
#include <memory>
#include <mutex>

#include "backends/stopwatch.h"
#include "server/dispatcher.h"
#include "server/inference.h"
#include "server/metrics.h"
#include "server/model.h"

namespace convserve {

// One accepted request. Its parts run on several threads: decoding, the run, and a pump for each
// image or output that is streamed. The first to fail stops the rest, and the last to end replies.
class Job : public Dispatcher::Work, public std::enable_shared_from_this<Job> {
 public:
  struct Services {
    Dispatcher& dispatcher;
    Workers& codecs;
    // For parts that wait for a client or for the run.
    Workers& pumps;
    int64_t max_image_pixels;
    std::filesystem::path spill_folder;
  };

  // Refuses a request that does not suit the model.
  Job(const Services& services, Request request, std::shared_ptr<Model> model,
      ModelMetrics& metrics);

  // `place_in_queue` is dropped when computing starts.
  void begin(std::shared_ptr<void> place_in_queue, std::move_only_function<void(Reply)> done);

  void check_wanted() override;
  std::vector<TensorType> input_types() const override;
  std::shared_ptr<const Plan> plan(const std::vector<Device*>& devices) override;
  std::unique_ptr<Run> start(std::shared_ptr<const Plan> plan) override;
  void after_turn(const Run& run) override;
  void finish(std::exception_ptr failure) override;

 private:
  struct Output {
    const OutputForm& form;
    StoredTensor stored;
    AxisOrder order;
    // Set if it is held whole, and so is taken up only when the run is done.
    std::optional<Tensor> tensor;
  };

  // With no workers it runs at once.
  void start_part(Workers* workers, std::string context, std::move_only_function<void()> work);
  void fail(const Error& error);
  void end_part();

  void decode();
  std::shared_ptr<ByteStore> new_spool(const TensorType& type) const;
  StoredTensor store_input(const PreparedInput& input, const AxisOrder& order) const;
  Output store_output(const OutputForm& form, const Plan& plan) const;
  void start_pumps(const std::vector<StoredTensor>& inputs);

  const Services& services_;
  Request request_;
  std::shared_ptr<Model> model_;
  ModelMetrics& metrics_;
  Inference inference_;
  std::shared_ptr<void> place_in_queue_;
  std::move_only_function<void(Reply)> done_;

  std::vector<PreparedInput> inputs_;
  std::vector<Output> outputs_;
  Response response_;

  Stopwatch since_last_stage_;
  double seconds_queued_ = 0;
  bool has_looked_up_plan_ = false;
  int64_t halo_bytes_ = 0;
  int64_t spill_bytes_ = 0;

  std::mutex mutex_;
  int parts_ = 0;
  std::optional<Error> failure_;
  // All that someone may be waiting on.
  std::vector<std::shared_ptr<ByteStore>> streams_;
};

}  // namespace convserve
