#pragma once

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "inference.pb.h"
#include "io/read_pacer.h"
#include "server/service.h"

// The two RPCs that run a model.

namespace convserve {

grpc::Status to_status(const std::optional<Error>& failure);
// Throws unless the call's token gives it that role.
void authorize(const Service& service, const grpc::ServerContextBase& context, Role role);
// Why a call that has been cancelled was.
Error cancellation(const grpc::CallbackServerContext& context);

// Serves ModelInfer. The references must outlive it.
std::unique_ptr<grpc::CallbackGenericService> make_infer_service(Service& service,
                                                                 ReadPacer& pacer);

using StreamReactor =
    grpc::ServerBidiReactor<inference::ModelInferRequest, inference::ModelStreamInferResponse>;
StreamReactor* start_infer_stream(Service& service, grpc::CallbackServerContext& context);

}  // namespace convserve
