#pragma once

#include <functional>
#include <memory>

#include "engine/model_control.h"
#include "server/grpc/open_streams.h"

namespace grpc {
class Service;
}

namespace convserve {

// inference.GRPCInferenceService, apart from ModelInfer. The references must outlive it.
std::shared_ptr<grpc::Service> make_inference_service(Engine& engine, ModelControl& control,
                                                      OpenStreams& streams,
                                                      std::function<bool()> is_ready);

}  // namespace convserve
