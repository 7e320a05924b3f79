#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "large_image.pb.h"
#include "server/service.h"

namespace convserve {

using LargeImageReactor = grpc::ServerBidiReactor<v1::InferRequest, v1::InferResponse>;

LargeImageReactor* start_large_image_call(Service& service, grpc::CallbackServerContext& context);

}  // namespace convserve
