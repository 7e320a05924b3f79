#pragma once

#include "server/http/infer_handler.h"

namespace convserve {

struct Route {
  struct Call {
    Service& service;
    const HttpRequest& request;
    // Of a model, or of a region of shared memory.
    ModelName names;
    int64_t max_input_bytes;
  };

  std::string_view method;
  // NAME stands for any segment, and what is in brackets may be left out.
  std::string_view pattern;
  Role role;
  std::function<std::shared_ptr<Handler>(const Call&)> open;
};

// The first that matches wins.
const std::vector<Route>& routes();

}  // namespace convserve
