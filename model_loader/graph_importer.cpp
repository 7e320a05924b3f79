#include "model_loader/graph_importer.h"

#include <onnx/defs/schema.h>

#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "graph/error.h"
#include "graph/text.h"
#include "model_loader/functions.h"
#include "model_loader/lowerings.h"
#include "model_loader/model_loader.h"
#include "model_loader/tensors.h"

namespace convserve {
namespace {

constexpr int kOldestOpset = 6;
constexpr size_t kMostNodes = 1 << 19;

const Lowerings& lowerings() {
  static const Lowerings table = [] {
    Lowerings all;
    add_layer_lowerings(all);
    add_norm_lowerings(all);
    add_arithmetic_lowerings(all);
    add_quantized_lowerings(all);
    add_shaping_lowerings(all);
    return all;
  }();
  return table;
}

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

int opset_of(const onnx::ModelProto& model) {
  for (const onnx::OperatorSetIdProto& set : model.opset_import()) {
    if (!is_standard(set.domain())) continue;
    if (set.version() < kOldestOpset || set.version() > newest_opset()) {
      fail(Code::Unimplemented, "the model uses opset {}, but opsets {} to {} are supported",
           set.version(), kOldestOpset, newest_opset());
    }
    return static_cast<int>(set.version());
  }
  reject("the model names no ONNX opset; the file may be cut short");
}

// ONNX asks for nodes in order of execution, but graph editors do not always keep to that.
std::vector<int> execution_order(const onnx::GraphProto& graph) {
  std::unordered_map<std::string_view, int> producers;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : graph.node(i).output()) {
      if (!name.empty()) producers[name] = i;
    }
  }
  std::vector<int> waiting_for(graph.node_size());
  std::vector<std::vector<int>> readers(graph.node_size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : graph.node(i).input()) {
      if (const auto producer = producers.find(name); producer != producers.end()) {
        readers[producer->second].push_back(i);
        ++waiting_for[i];
      }
    }
    if (waiting_for[i] == 0) ready.push(i);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int reader : readers[order.back()]) {
      if (--waiting_for[reader] == 0) ready.push(reader);
    }
  }
  for (int i = 0; i < graph.node_size(); ++i) {
    if (waiting_for[i] > 0) {
      reject("the graph has a cycle at or before node {}",
             in_quotes(NodeReader::name_of(graph.node(i))));
    }
  }
  return order;
}

class GraphImporter {
 public:
  GraphImporter(onnx::ModelProto& model, ModelFolder folder)
      : proto_(*model.mutable_graph()), opset_(opset_of(model)), folder_(std::move(folder)) {
    for (const onnx::NodeProto& node : proto_.node()) used_.insert_range(node.input());
    for (const onnx::ValueInfoProto& output : proto_.output()) used_.insert(output.name());
    used_.erase("");
  }

  Graph run() && {
    for (onnx::TensorProto& tensor : *proto_.mutable_initializer()) import_initializer(tensor);
    for (const onnx::ValueInfoProto& input : proto_.input()) import_input(input);
    for (const int i : execution_order(proto_)) import_node(*proto_.mutable_node(i));
    for (const onnx::ValueInfoProto& output : proto_.output()) import_output(output);
    report_problems();
    if (graph_.outputs.empty()) reject("the model has no outputs");
    graph_.tidy();
    return std::move(graph_);
  }

 private:
  // Notes a failure and goes on, so that one message can list them all.
  void attempt(const std::string& kind, const std::string& name,
               const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& exception) {
      problems_[{kind, as_utf8(exception.what())}].push_back(in_quotes(name));
    }
  }

  // Stands in for a value that could not be imported, so that its readers are still checked.
  void define_if_missing(const std::string& name) {
    if (!values_.contains(name)) values_[name] = graph_.add(Input{}, {});
  }

  void define(const std::string& name, ValueId value) {
    if (!name.empty() && !values_.emplace(name, value).second) {
      reject("the tensor {} is defined twice", in_quotes(name));
    }
  }

  ValueId value_named(const std::string& name) const {
    const auto found = values_.find(name);
    if (found == values_.end()) reject("nothing defines the tensor {}", in_quotes(name));
    return found->second;
  }

  void import_initializer(onnx::TensorProto& tensor) {
    if (used_.contains(tensor.name())) {
      attempt("weights", tensor.name(), [&] {
        define(tensor.name(),
               graph_.add_constant(import_tensor(tensor, folder_), as_utf8(tensor.name())));
      });
    }
    define_if_missing(tensor.name());
  }

  void import_input(const onnx::ValueInfoProto& input) {
    // Old exporters list every weight as an input too. It stays a constant.
    if (values_.contains(input.name())) return;
    attempt("input", input.name(), [&] {
      const ValueId value = graph_.add_input(import_port(input));
      const bool is_half = graph_.inputs.back().dtype == DType::Float16;
      define(input.name(),
             is_half ? graph_.add(Cast{DType::Float32}, {value}, input.name()) : value);
    });
    define_if_missing(input.name());
  }

  void import_output(const onnx::ValueInfoProto& output) {
    attempt("output", output.name(), [&] {
      Port port = import_port(output);
      port.value = value_named(output.name());
      if (port.dtype == DType::Float16) {
        port.value = graph_.add(Cast{DType::Float16}, {port.value}, output.name());
      }
      graph_.outputs.push_back(std::move(port));
    });
  }

  void import_node(onnx::NodeProto& node) {
    const std::string domain = is_standard(node.domain()) ? "" : node.domain() + ".";
    const std::string kind = in_quotes(domain + node.op_type());
    attempt(kind.substr(1, kind.size() - 2), NodeReader::name_of(node), [&] { lower(node); });
    for (const std::string& name : node.output()) define_if_missing(name);
    if (graph_.nodes.size() > kMostNodes) {
      fail(Code::ResourceExhausted, "the model takes more than {} steps", kMostNodes);
    }
  }

  void lower(onnx::NodeProto& node) {
    const auto lowering = lowerings().find(node.op_type());
    if (!is_standard(node.domain()) || lowering == lowerings().end()) {
      reject("this operator is not supported");
    }
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset_);
    if (schema == nullptr) reject("this operator is not part of opset {}", opset_);
    // The checker refuses deprecated operators outright, and exporters still write them.
    if (!schema->Deprecated()) schema->Verify(node);

    std::vector<ValueId> inputs;
    for (const std::string& name : node.input()) {
      inputs.push_back(name.empty() ? kAbsent : value_named(name));
    }
    NodeReader reader(node, opset_, std::move(inputs), graph_, notes_, folder_);
    std::vector<ValueId> outputs = {lowering->second(reader)};
    outputs.append_range(reader.extra_outputs());
    reader.require_all_attributes_read();
    for (int i = 0; i < node.output_size(); ++i) {
      if (i < std::ssize(outputs)) {
        define(node.output(i), outputs[i]);
      } else if (used_.contains(node.output(i))) {
        reject("its output {} is not supported", i);
      }
    }
  }

  void report_problems() const {
    if (problems_.empty()) return;
    std::vector<std::string> parts;
    parts.reserve(problems_.size());
    for (const auto& [problem, names] : problems_) {
      parts.push_back(text("{} {}: {}", problem.first, join(names), problem.second));
    }
    fail(Code::Unimplemented, "{}", join(parts, "; "));
  }

  onnx::GraphProto& proto_;
  int opset_;
  ModelFolder folder_;
  std::unordered_set<std::string> used_;
  std::unordered_map<std::string, ValueId> values_;
  // The names that share an operator and a reason.
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> problems_;
  Graph graph_;
  NodeReader::Notes notes_;
};

}  // namespace

Graph import_graph(onnx::ModelProto& model, const ModelFolder& folder) {
  inline_functions(model);
  return GraphImporter(model, folder).run();
}

int newest_opset() {
  return onnx::OpSchemaRegistry::DomainToVersionRange::Instance()
      .Map()
      .at(onnx::ONNX_DOMAIN)
      .second;
}

}  // namespace convserve
