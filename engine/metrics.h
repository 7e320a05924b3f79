#pragma once

#include <memory>
#include <string>

#include "backends/device.h"
#include "base/error.h"
#include "io/byte_budget.h"
#include "repository/model_metrics.h"

namespace prometheus {
class Collectable;
}

namespace convserve {

// All of the engine's series, in Prometheus's data model. It listens on no port itself.
class Metrics {
 public:
  Metrics(const std::vector<Device*>& devices, std::shared_ptr<const ByteBudget> buffers);

  // The labels must come from the repository: a request could make any number of series. They go
  // with their last holder.
  std::shared_ptr<ModelMetrics> of_model(const std::string& name, const std::string& version);

  // For an endpoint to scrape. It reads the devices, so a scrape must not outlast the engine.
  std::shared_ptr<prometheus::Collectable> collectable() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// gRPC's name for it, such as "INVALID_ARGUMENT".
std::string_view name_of(Code code);

}  // namespace convserve
