#pragma once

#include <chrono>
#include <climits>
#include <memory>
#include <string>

#include "server/grpc/tls.h"

namespace convserve {

class Engine;
class ModelControl;

struct GrpcOptions {
  // A port of 0 in either is chosen freely. The second serves only health, always in plain text.
  std::string address;
  std::string health_address;
  TlsFiles tls;
  bool requires_client_certificates = false;
  int64_t max_message_bytes = INT_MAX;
  size_t max_streams = 1024;
  int64_t stall_timeout_seconds = 300;
};

// KServe v2, LargeImage, gRPC health and reflection.
class GrpcServer {
 public:
  GrpcServer(Engine& engine, ModelControl& control, const GrpcOptions& options);
  ~GrpcServer();

  int port() const;
  int health_port() const;
  // Brings the health service up to date, and looks after stalled calls. To be called often.
  void poll_health();
  // Refuses new calls, and cancels those that outlast the grace period.
  void shut_down(std::chrono::seconds grace);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace convserve
