#pragma once

#include <chrono>
#include <memory>
#include <string>

namespace convserve {

class Engine;

// KServe v2, LargeImage, gRPC health and reflection. It starts live but not ready.
class GrpcServer {
 public:
  // A port of 0 in the address is chosen freely.
  GrpcServer(Engine& engine, const std::string& address);
  ~GrpcServer();

  int port() const;
  void set_ready(bool is_ready);
  // Refuses new calls, and cancels those that outlast the grace period.
  void shut_down(std::chrono::seconds grace);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace convserve
