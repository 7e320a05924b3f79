#include "server/metrics_endpoint.h"

#include <prometheus/exposer.h>

namespace convserve {

MetricsEndpoint::MetricsEndpoint(const Metrics& metrics, const std::string& address) {
  // A connection has a thread until it has sent its request, so an idle one is soon closed.
  std::vector<std::string> options = {"listening_ports",    address, "num_threads", "64",
                                      "request_timeout_ms", "2000"};
  try {
    exposer_ = std::make_unique<prometheus::Exposer>(std::move(options));
  } catch (const std::exception&) {
    fail(Code::Unavailable,
         "cannot listen on {} for metrics; if the port is taken, set --metrics-port", address);
  }
  exposer_->RegisterCollectable(metrics.collectable());
}

MetricsEndpoint::~MetricsEndpoint() = default;

int MetricsEndpoint::port() const { return exposer_->GetListeningPorts().front(); }

}  // namespace convserve
