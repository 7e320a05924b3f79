#pragma once

#include <array>
#include <map>
#include <optional>

#include "base/error.h"

namespace convserve {

enum class Stage : uint8_t { Queue, Decode, Compile, Compute, Encode };
constexpr size_t kStageCount = 5;
using StageSeconds = std::array<double, kStageCount>;

// The totals that Triton's ModelStatistics reports.
struct Statistics {
  struct Total {
    uint64_t count = 0;
    double seconds = 0;

    void add(double more) {
      ++count;
      seconds += more;
    }
  };

  // Since 1970.
  uint64_t last_request_milliseconds = 0;
  uint64_t samples = 0;
  uint64_t runs = 0;
  Total successes;
  Total failures;
  // Of the successes alone: perf_analyzer stops if the counts differ.
  StageSeconds stages{};
  std::map<int64_t, Total> runs_by_batch_size;
};

// One model version's series. The engine records them, and any thread may call this.
class ModelMetrics {
 public:
  virtual ~ModelMetrics() = default;

  // No code means success.
  virtual void record_request(std::optional<Code> code, double seconds,
                              const StageSeconds& stages) = 0;
  virtual void record_stage(Stage stage, double seconds) = 0;
  virtual void record_run(int64_t batch_size, double seconds) = 0;
  // A batch was ready for this long before its turn came.
  virtual void record_turn_wait(double seconds) = 0;
  virtual void record_plan_lookup(bool was_cached) = 0;
  virtual void record_evictions(int count) = 0;
  virtual void record_traffic(int64_t halo_bytes, int64_t spill_bytes) = 0;
  virtual void change_queue_depth(int change) = 0;
  virtual void set_ready(bool is_ready) = 0;

  virtual Statistics statistics() const = 0;
};

}  // namespace convserve
