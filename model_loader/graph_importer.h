#pragma once

#include <filesystem>

#include "graph/graph.h"

namespace onnx {
class ModelProto;
}

namespace convserve {

// Takes the model's weights out of it.
Graph import_graph(onnx::ModelProto& model, const std::filesystem::path& folder);

}  // namespace convserve
