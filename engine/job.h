#pragma once

#include <memory>
#include <mutex>

#include "base/stopwatch.h"
#include "engine/bound_request.h"
#include "engine/dispatcher.h"
#include "engine/metrics.h"
#include "repository/model.h"
#include "repository/saved_shapes.h"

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
    size_t max_tensor_rank;
    std::shared_ptr<ByteBudget> buffers;
    SpillFolder spill_folder;
    // May be null.
    SavedShapes* saved_shapes;
  };

  // Refuses a request that does not suit the model, or whose buffers have no room.
  Job(const Services& services, Request request, std::shared_ptr<Model> model,
      std::shared_ptr<ModelMetrics> metrics);

  using Done = std::move_only_function<void(Reply, const StageSeconds&)>;
  // `place_in_queue` is dropped when computing starts.
  void begin(std::shared_ptr<void> place_in_queue, Done done);

  void check_wanted() override;
  std::optional<Clock::time_point> expiry() const override { return expiry_; }
  std::vector<TensorType> input_types() const override;
  bool goes_before(const Work& waiting) const override;
  Dispatcher::Company gather(std::span<const std::shared_ptr<Work>> behind,
                             const std::vector<Device*>& devices) override;
  std::shared_ptr<const Plan> plan(const std::vector<Device*>& devices) override;
  std::unique_ptr<Run> start(std::shared_ptr<const Plan> plan) override;
  void after_turn(const Run& run) override;
  void finish(std::exception_ptr failure) override;

  // The rest is for a batch, on the dispatcher's thread.
  const Services& services() const { return services_; }
  const Model& model() const { return *model_; }
  ModelMetrics& metrics() const { return *metrics_; }
  Clock::time_point arrival() const { return arrival_; }
  int64_t samples() const { return inference_.batch_size(); }
  std::string_view input_bytes(size_t input) const;
  bool is_wanted();
  bool can_share_a_run() const;
  PlanCache::Lookup look_up(PlanKey inputs, const std::vector<Device*>& devices);
  // Only the first call counts.
  void count_lookup(bool was_cached);
  // What follows counts as computing, unless it has to wait again.
  void stop_waiting() { seconds_queued_ += since_last_stage_.lap(); }
  void leave_queue();
  // Each of these two takes the place of finish(). There is a result for each of the graph's
  // outputs.
  void finish_with(const std::vector<Tensor>& results);
  void retry_alone();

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
  void record_stage(Stage stage, double seconds);

  void decode();
  // These three add what they will hold to `bytes`, and claim it first.
  std::shared_ptr<ByteBuffer> new_spool(const TensorType& type, int64_t& bytes) const;
  StoredTensor store_input(const PreparedInput& input, const AxisOrder& order,
                           int64_t& bytes) const;
  Output store_output(const OutputForm& form, const Plan& plan, int64_t& bytes) const;
  void require_room_to_spill(const Plan& plan, const RunTensors& tensors) const;
  void start_pumps(const std::vector<StoredTensor>& inputs);
  void start_pump(size_t output);
  void make_held_outputs();
  // There is a result for each of the model's outputs.
  void deliver(const std::vector<Tensor>& results);
  void run_tail(const Graph& tail);
  void end_computing();

  const Services& services_;
  Request request_;
  std::shared_ptr<Model> model_;
  std::shared_ptr<ModelMetrics> metrics_;
  BoundRequest inference_;
  std::shared_ptr<Claim> buffers_;
  // Claimed for the message and the decoded inputs.
  int64_t input_bytes_ = 0;
  const Clock::time_point arrival_ = Clock::now();
  // Of the wait in the queue.
  std::optional<Clock::time_point> expiry_;
  int64_t priority_;
  bool must_run_alone_ = false;
  std::shared_ptr<void> place_in_queue_;
  Done done_;

  std::vector<PreparedInput> inputs_;
  ImageFit fit_;
  std::vector<Output> outputs_;
  std::vector<Tensor> tail_inputs_;
  Response response_;

  Stopwatch since_last_stage_;
  StageSeconds stage_seconds_{};
  double seconds_queued_ = 0;
  bool has_looked_up_plan_ = false;
  int64_t halo_bytes_ = 0;
  int64_t spill_bytes_ = 0;

  std::mutex mutex_;
  int parts_ = 0;
  std::optional<Error> failure_;
  // All that someone may be waiting on.
  std::vector<std::shared_ptr<ByteBuffer>> streams_;
};

}  // namespace convserve
