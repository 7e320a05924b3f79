#pragma once

#include <chrono>
#include <memory>
#include <string>

namespace convserve {

struct Service;

// The durations are in milliseconds, as in Triton's flags.
struct GrpcOptions {
  // A port of 0 in either is chosen freely. The second serves only health, always in plain text.
  std::string address;
  std::string health_address;
  // A client that vanishes without closing its connection would hold its run's memory until then.
  int keepalive_time = 60'000;
  int keepalive_timeout = 20'000;
  bool permits_keepalive_without_calls = false;
  int max_pings_without_data = 2;
  // Our own clients ping every 30 seconds.
  int min_ping_interval = 10'000;
  int max_ping_strikes = 2;
  // Zero for no limit.
  int max_connection_age_grace = 0;
};

// KServe v2, LargeImage, gRPC health and reflection.
class GrpcServer {
 public:
  GrpcServer(Service& service, const GrpcOptions& options);
  ~GrpcServer();

  int port() const;
  int health_port() const;
  // Brings health and certificates up to date, and looks after slow senders. To be called often.
  void poll();
  // Refuses new calls, and cancels those that outlast the grace period.
  void shut_down(std::chrono::seconds grace);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace convserve
