#pragma once

#include "graph/graph.h"
#include "model_loader/files.h"

namespace onnx {
class ModelProto;
}

namespace convserve {

// Takes the model's weights out of it.
Graph import_graph(onnx::ModelProto& model, const ModelFolder& folder);

}  // namespace convserve
