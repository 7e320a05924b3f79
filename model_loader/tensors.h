#pragma once

#include <onnx/onnx_pb.h>

#include "graph/graph.h"
#include "model_loader/files.h"

namespace convserve {

DType import_dtype(int64_t onnx_type);

// Takes the proto's bytes where it can. Float16 is widened, since it is computed as float32.
Tensor import_tensor(onnx::TensorProto& proto, const ModelFolder& folder);

Port import_port(const onnx::ValueInfoProto& proto);

std::optional<Shape> import_shape(const onnx::ValueInfoProto& proto);
// For a type that import_dtype() gives.
int32_t export_dtype(DType dtype);

}  // namespace convserve
