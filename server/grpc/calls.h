#pragma once

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "engine/engine.h"
#include "inference.pb.h"
#include "io/read_pacer.h"
#include "server/grpc/open_streams.h"

// The two RPCs that run a model.

namespace convserve {

grpc::Status to_status(const Error& error);
// Why a call that has been cancelled was.
Error cancellation(const grpc::CallbackServerContext& context);

// Serves ModelInfer. The references must outlive it.
std::unique_ptr<grpc::CallbackGenericService> make_infer_service(Engine& engine, ReadPacer& pacer);

using StreamReactor =
    grpc::ServerBidiReactor<inference::ModelInferRequest, inference::ModelStreamInferResponse>;
StreamReactor* start_infer_stream(Engine& engine, OpenStreams& streams,
                                  grpc::CallbackServerContext& context);

}  // namespace convserve
