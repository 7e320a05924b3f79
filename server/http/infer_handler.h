#pragma once

#include "server/http/handler.h"
#include "server/service.h"

namespace convserve {

// What a route's path names. The version may be empty.
struct ModelName {
  std::string name;
  std::string version;
};

// KServe's inference, in JSON and with Triton's binary extension.
std::shared_ptr<Handler> open_infer(Service& service, const HttpRequest& request,
                                    const ModelName& model, int64_t max_json_bytes);

}  // namespace convserve
