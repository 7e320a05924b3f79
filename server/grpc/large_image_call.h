#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "engine/engine.h"
#include "large_image.pb.h"
#include "server/grpc/open_streams.h"

namespace convserve {

using LargeImageReactor = grpc::ServerBidiReactor<v1::InferRequest, v1::InferResponse>;

LargeImageReactor* start_large_image_call(Engine& engine, OpenStreams& streams,
                                          grpc::CallbackServerContext& context);

}  // namespace convserve
