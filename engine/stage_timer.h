#pragma once

#include <memory>
#include <utility>

#include "base/stopwatch.h"
#include "repository/model_metrics.h"

namespace convserve {

// Shares one request's time out among the stages of its metrics. Only the stage that has the
// request may call it.
class StageTimer {
 public:
  explicit StageTimer(std::shared_ptr<ModelMetrics> metrics) : metrics_(std::move(metrics)) {}

  ModelMetrics& metrics() const { return *metrics_; }
  const StageSeconds& seconds() const { return seconds_; }

  // Records the time since the last call as that stage's, and returns it.
  double end(Stage stage) { return record(stage, since_last_call_.lap()); }
  // The time since the last call was spent waiting. A request waits several times, and its queue
  // stage is their sum.
  void end_wait() { waited_ += since_last_call_.lap(); }
  void record_waits() { record(Stage::Queue, waited_); }

 private:
  double record(Stage stage, double seconds) {
    metrics_->record_stage(stage, seconds);
    seconds_[std::to_underlying(stage)] += seconds;
    return seconds;
  }

  std::shared_ptr<ModelMetrics> metrics_;
  Stopwatch since_last_call_;
  StageSeconds seconds_{};
  double waited_ = 0;
};

}  // namespace convserve
