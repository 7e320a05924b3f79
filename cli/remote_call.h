#pragma once

#include "engine/request.h"
#include "large_image.grpc.pb.h"

namespace convserve {

// Sends the request's streams while its outputs come back to its Transfer.
void call_large_image(v1::LargeImage::Stub& stub, grpc::ClientContext& context,
                      const Request& request, const std::string& url);

}  // namespace convserve
