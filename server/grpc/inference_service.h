#pragma once

#include <memory>

#include "server/service.h"

namespace grpc {
class Service;
}

namespace convserve {

// inference.GRPCInferenceService, apart from ModelInfer.
std::shared_ptr<grpc::Service> make_inference_service(Service& service);

}  // namespace convserve
