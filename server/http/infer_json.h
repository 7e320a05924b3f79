#pragma once

#include "inference.pb.h"

// The JSON of an inference request and of its reply.

namespace convserve {

constexpr const char* kBinarySizeParameter = "binary_data_size";

// Each input that is not in shared memory gets raw contents, which are empty for one that has a
// binary_data_size. The message's model stays as it is.
void parse_infer_json(std::string_view json, inference::ModelInferRequest& message);

// An output that has a binary_data_size or a region among its parameters gets no data.
std::string format_infer_json(const inference::ModelInferResponse& message);

}  // namespace convserve
