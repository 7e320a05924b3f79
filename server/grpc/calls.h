#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "engine/engine.h"
#include "inference.pb.h"
#include "server/grpc/open_streams.h"

// The two RPCs that run a model.

namespace convserve {

grpc::Status to_status(const Error& error);
// Why a call that has been cancelled was.
Error cancellation(const grpc::CallbackServerContext& context);

grpc::ServerUnaryReactor* start_infer_call(Engine& engine, grpc::CallbackServerContext& context,
                                           const inference::ModelInferRequest& request,
                                           inference::ModelInferResponse& response);

using StreamReactor =
    grpc::ServerBidiReactor<inference::ModelInferRequest, inference::ModelStreamInferResponse>;
StreamReactor* start_infer_stream(Engine& engine, OpenStreams& streams,
                                  grpc::CallbackServerContext& context);

}  // namespace convserve
