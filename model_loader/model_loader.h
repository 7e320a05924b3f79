#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "graph/graph.h"

namespace convserve {

struct ImportedModel {
  Graph graph;
  // What its exporter noted.
  std::map<std::string, std::string> metadata;
};

// The graph as exported, in this program's operators: every opset difference ends here. A model
// that cannot run is refused with all of its unsupported nodes in one error.
// External weights lie beside the file, or are links into `also_allowed`.
ImportedModel import_model_file(const std::filesystem::path& file,
                                std::vector<std::filesystem::path> also_allowed = {});
// External weights are looked for in `folder`.
Graph import_model(const std::string& bytes, const std::filesystem::path& folder);

// Folds constants and BatchNorm, and recognises activations.
void optimize(Graph& graph, const Evaluator& evaluate);

// The versions of ONNX's operator set that can be loaded.
constexpr int kOldestOpset = 6;
int newest_opset();

struct SupportedOperator {
  std::string_view name;
  // Empty if it has none.
  std::string_view limits;
};

std::vector<SupportedOperator> supported_operators();

}  // namespace convserve
