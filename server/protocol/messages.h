#pragma once

#include "engine/metrics.h"
#include "engine/request.h"
#include "inference.pb.h"
#include "repository/model.h"

// Between KServe's messages and the engine's types.

namespace convserve {

// Refuses a value that the type cannot hold.
Tensor exact_tensor(const TensorType& type, const std::vector<int64_t>& values);

// The result reads `message`'s bytes in place. What is wrong with it is left in Request::defect.
Request import_request(const inference::ModelInferRequest& message);
void export_response(const Response& response, inference::ModelInferResponse& message);

void export_metadata(const Model& model, inference::ModelMetadataResponse& message);
void export_config(const Model& model, inference::ModelConfig& message);
void export_statistics(const Model& model, const Statistics& statistics,
                       inference::ModelStatistics& message);

}  // namespace convserve
