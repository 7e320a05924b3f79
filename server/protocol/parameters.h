#pragma once

#include "engine/request.h"
#include "inference.pb.h"

// What the parameters of a request and of its tensors mean.

namespace convserve {

using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

constexpr const char* kRegionParameter = "shared_memory_region";

std::optional<int64_t> as_integer(const inference::InferParameter& value);

// These two return false for a key that is not theirs, and refuse a value of the wrong type.
bool set_output_parameter(OutputRequest& request, const std::string& key,
                          const inference::InferParameter& value);
bool set_request_parameter(Request& request, const std::string& key,
                           const inference::InferParameter& value);

}  // namespace convserve
