#pragma once

#include "server/http/handler.h"

namespace convserve {

using Respond = std::function<void(HttpReply)>;
// It responds once, on any thread, unless it throws.
using ControlWork = std::function<void(const std::string& body, const Respond& respond)>;

// For every route but those that run a model. The body must be small.
std::shared_ptr<Handler> open_control(const HttpRequest& request, ControlWork work);

}  // namespace convserve
