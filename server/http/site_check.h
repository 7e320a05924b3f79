#pragma once

#include <set>

#include "server/http/handler.h"

namespace convserve {

// Keeps other sites' pages from driving the server through a visitor's browser. Such a page shows
// in Origin, or, if its site has pointed its own name at this machine, in Host.
class SiteCheck {
 public:
  struct Listener {
    bool is_loopback = true;
    // It has TLS or tokens, neither of which a page gets past by pointing a name here.
    bool is_authenticated = false;
  };

  // Each of `allowed` is an origin such as https://example.org, a bare name, or *.
  SiteCheck(const std::vector<std::string>& allowed, Listener listener);

  // Throws PermissionDenied.
  void require_allowed(const HttpRequest& request) const;
  bool is_listed(std::string_view origin) const;

 private:
  Listener listener_;
  std::set<std::string> allowed_;
  // Of those origins, and those that were given bare.
  std::set<std::string> names_ = {"localhost"};
};

}  // namespace convserve
