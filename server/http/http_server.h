#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/workers.h"

namespace convserve {

struct Service;

struct HttpOptions {
  std::string host;
  // 0 is chosen freely.
  int port = 0;
  // Sites whose pages may call, and names by which this server may be reached.
  std::vector<std::string> allowed_origins;
  // For a body's JSON, and for a compressed body once it is decompressed.
  int64_t max_input_bytes = 64 << 20;
  size_t max_connections = 1024;
};

// KServe v2, /predictions and the console.
class HttpServer {
 public:
  // Throws Unavailable if it cannot listen.
  HttpServer(Service& service, const HttpOptions& options);
  // Drops the requests that are left.
  ~HttpServer();

  int port() const;
  // Stops listening, and closes each connection once it has been answered.
  void drain();
  // False if some are still open by then.
  bool wait_for_connections(Clock::time_point deadline);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace convserve
