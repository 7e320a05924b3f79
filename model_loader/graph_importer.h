#pragma once

#include <onnx/onnx_pb.h>

#include <unordered_map>
#include <unordered_set>

#include "model_loader/node_reader.h"
#include "model_loader/problems.h"

namespace convserve {

// Takes the weights out of `proto`.
Graph import_graph(onnx::ModelProto& proto, const ModelFolder& folder);

// Builds one Graph: the model's, or the body of a Loop. The branches of an If, and the functions
// that define some operators, become part of the graph that holds them.
class GraphImporter {
 public:
  // What the importers of one model share.
  struct Model {
    int opset;
    ModelFolder folder;
    // The names that anything reads.
    std::unordered_set<std::string> used;
    Problems problems;
    // In the loops that are finished.
    size_t nodes = 0;
  };

  explicit GraphImporter(Model& model, GraphImporter* outer = nullptr)
      : model_(model), outer_(outer) {}

  Graph import_model(onnx::GraphProto& proto) &&;

 private:
  using Values = std::vector<ValueId>;

  // Notes a failure and goes on, so that one message can list them all.
  void attempt(const std::string& kind, const std::string& name, const std::function<void()>& work);
  // Names that are defined from now on are forgotten when the result goes.
  std::shared_ptr<void> open_scope();
  void define(const std::string& name, ValueId value);
  // Stands in for a value that could not be imported, so that its readers are still checked.
  void define_if_missing(const std::string& name);
  ValueId value_named(const std::string& name);
  DType dtype_of(ValueId id);

  void import_initializers(onnx::GraphProto& body);
  void import_input(const onnx::ValueInfoProto& input);
  void import_output(const onnx::ValueInfoProto& output);
  void import_nodes(onnx::GraphProto& body);
  void lower(onnx::NodeProto& node, const std::string& op);

  // These are in nested_graphs.cpp.
  Values import_nested(onnx::GraphProto& body);
  Values lower_if(NodeReader& node);
  Values lower_loop(NodeReader& node);
  Values lower_by_definition(const onnx::NodeProto& proto, NodeReader& node);
  // For a loop's body: its own value for one of the outer graph's.
  ValueId capture(ValueId outer);
  // Each value, and after a sequence its elements.
  Values unpacked(const Values& values) const;
  // The reverse, for values that are like those.
  Values packed(const Values& parts, const Values& like, const NodeReader::Notes& notes_on_like);

  Model& model_;
  GraphImporter* outer_;
  // The graph's values, then those of each branch or function that is being imported.
  std::vector<std::unordered_map<std::string, ValueId>> scopes_{1};
  // By the outer graph's value.
  std::map<ValueId, ValueId> captures_;
  // The outer values that became inputs, in order.
  Values captured_;
  Graph graph_;
  NodeReader::Notes notes_;
};

}  // namespace convserve
