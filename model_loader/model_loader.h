#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "graph/graph.h"

namespace convserve {

// What its exporter noted.
struct ModelNotes {
  std::map<std::string, std::string> metadata;
  std::string producer;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  // INT64_MAX if it has none, as in ONNX Runtime.
  int64_t version = 0;
  // For each input and output, the name of each axis. One that has none is empty.
  std::map<std::string, std::vector<std::string>> axis_names;
};

struct ImportedModel {
  Graph graph;
  ModelNotes notes;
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
