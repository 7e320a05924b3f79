#pragma once

#include <memory>
#include <string>

#include "engine/metrics.h"

namespace prometheus {
class Exposer;
}

namespace convserve {

// Serves /metrics over HTTP until it is destroyed, which must be before the engine is.
class MetricsEndpoint {
 public:
  MetricsEndpoint(const Metrics& metrics, const std::string& address);
  ~MetricsEndpoint();

  // The one that was chosen, if the address had 0.
  int port() const;

 private:
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace convserve
