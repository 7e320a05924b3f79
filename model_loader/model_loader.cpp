#include "model_loader/model_loader.h"

#include <onnx/onnx_pb.h>

#include <climits>

#include "base/error.h"
#include "base/text.h"
#include "graph/rewrites/rewrites.h"
#include "model_loader/files.h"
#include "model_loader/graph_importer.h"

namespace convserve {
namespace {

onnx::ModelProto parse(const std::string& bytes) {
  onnx::ModelProto model;
  if (model.ParseFromString(bytes) && model.has_graph()) return model;
  if (bytes.empty()) reject("the file is empty");
  if (bytes.starts_with("version https://git-lfs")) {
    reject("the file is a Git LFS pointer, not the model; fetch it with `git lfs pull`");
  }
  if (bytes.starts_with("PK\x03\x04") || bytes.starts_with("\x80\x02")) {
    reject("the file is a zip archive or a PyTorch checkpoint; export it with torch.onnx.export");
  }
  if (bytes.starts_with("\x89HDF")) reject("the file is a Keras model; convert it with tf2onnx");
  if (bytes.find("TFL3") == 4)
    reject("the file is a TensorFlow Lite model; convert it with tf2onnx");
  if (const size_t start = bytes.find_first_not_of(" \r\n");
      start < bytes.size() && bytes[start] == '<') {
    reject("the file is a web page or XML, not the model; its download may have failed");
  }
  reject("the file is not an ONNX model, or is cut short at {}", format_bytes(std::ssize(bytes)));
}

ModelNotes notes_of(const onnx::ModelProto& model) {
  const onnx::GraphProto& graph = model.graph();
  ModelNotes notes{.producer = model.producer_name(),
                   .domain = model.domain(),
                   .description = model.doc_string(),
                   .graph_name = graph.name(),
                   .graph_description = graph.doc_string(),
                   .version = model.has_model_version() ? model.model_version() : INT64_MAX};
  for (const auto& entry : model.metadata_props()) notes.metadata[entry.key()] = entry.value();
  for (const auto* ports : {&graph.input(), &graph.output()}) {
    for (const onnx::ValueInfoProto& port : *ports) {
      std::vector<std::string>& names = notes.axis_names[port.name()] = {};
      for (const auto& axis : port.type().tensor_type().shape().dim())
        names.push_back(axis.dim_param());
    }
  }
  return notes;
}

}  // namespace

ImportedModel import_model_file(const std::filesystem::path& file,
                                std::vector<std::filesystem::path> also_allowed) {
  onnx::ModelProto model = parse(read_file(file, INT_MAX));
  ModelNotes notes = notes_of(model);
  return {import_graph(model, {file.parent_path(), std::move(also_allowed)}), std::move(notes)};
}

Graph import_model(const std::string& bytes, const std::filesystem::path& folder) {
  onnx::ModelProto model = parse(bytes);
  return import_graph(model, {folder});
}

void optimize(Graph& graph, const Evaluator& evaluate) {
  fold_constants(graph, evaluate);
  fuse_activations(graph);
  fold_into_filters(graph);
  change_loop_bodies(graph, [&](const Node& loop, Graph& body) {
    // What the body reads of the outer graph may have become constant.
    for (Node& node : body.nodes) {
      const auto* input = std::get_if<Input>(&node.op);
      if (input == nullptr || input->index < 2 + std::get<Loop>(loop.op).carried) continue;
      if (const Tensor* value = graph.constant(loop.inputs[input->index])) {
        node = {Constant{*value}, {}, node.name, value->type()};
      }
    }
    optimize(body, evaluate);
  });
}

}  // namespace convserve
