#include "server/metrics_endpoint.h"

#include <prometheus/exposer.h>

namespace convserve {

MetricsEndpoint::MetricsEndpoint(const Metrics& metrics, const std::string& address) {
  try {
    exposer_ = std::make_unique<prometheus::Exposer>(address);
  } catch (const std::exception&) {
    fail(Code::Unavailable,
         "cannot listen on {} for metrics; if the port is taken, set --metrics-port", address);
  }
  exposer_->RegisterCollectable(metrics.collectable());
}

MetricsEndpoint::~MetricsEndpoint() = default;

int MetricsEndpoint::port() const { return exposer_->GetListeningPorts().front(); }

}  // namespace convserve
