#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backends/device.h"
#include "graph/error.h"

namespace convserve {

enum class Stage : uint8_t { Queue, Decode, Compile, Compute, Encode };

// One model version's series.
class ModelMetrics {
 public:
  virtual ~ModelMetrics() = default;

  // No code means success.
  virtual void record_request(std::optional<Code> code, double seconds) = 0;
  virtual void record_stage(Stage stage, double seconds) = 0;
  virtual void record_batch(int64_t size) = 0;
  virtual void record_plan_lookup(bool was_cached) = 0;
  virtual void record_evictions(int count) = 0;
  virtual void record_traffic(int64_t halo_bytes, int64_t spill_bytes) = 0;
  virtual void change_queue_depth(int change) = 0;
};

class Metrics {
 public:
  explicit Metrics(const std::vector<Device*>& devices);
  ~Metrics();

  // The labels must come from the repository: a request could make any number of series.
  ModelMetrics& of_model(const std::string& name, const std::string& version);

  // Serves /metrics until this is destroyed. Returns the port, which is chosen freely for 0.
  int expose(const std::string& address);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// gRPC's name for it, such as "INVALID_ARGUMENT".
std::string_view name_of(Code code);

}  // namespace convserve
