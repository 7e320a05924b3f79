#pragma once

#include "server/http/http_server.h"
#include "server/http/site_check.h"
#include "server/service.h"

namespace convserve {

// Decides from a request's head whether it may be made, and what answers it. Any thread may call
// it.
class Router {
 public:
  Router(Service& service, const HttpOptions& options, bool is_on_loopback);

  Service& service() const { return service_; }
  // Throws a refusal, before any of the body is read.
  std::shared_ptr<Handler> open(HttpRequest request) const;
  // Those that any reply to it has, a refusal too.
  void add_headers(const HttpRequest& request, HttpReply& reply) const;

 private:
  Service& service_;
  SiteCheck sites_;
  int64_t max_input_bytes_;
};

}  // namespace convserve
