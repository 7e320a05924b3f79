#pragma once

#include "server/http/infer_handler.h"

namespace convserve {

// One file of any size in, and classes, objects or a picture out.
std::shared_ptr<Handler> open_prediction(Service& service, const HttpRequest& request,
                                         const ModelName& model);

// What that would answer with, as JSON.
std::string describe_prediction(Service& service, const HttpRequest& request,
                                const ModelName& model);

}  // namespace convserve
