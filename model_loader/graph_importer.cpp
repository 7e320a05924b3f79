#include "model_loader/graph_importer.h"

#include <onnx/defs/schema.h>

#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "model_loader/functions.h"
#include "model_loader/lowerings.h"
#include "model_loader/model_loader.h"
#include "model_loader/tensors.h"
#include "model_loader/wiring.h"

namespace convserve {
namespace {

constexpr size_t kMostNodes = 1 << 19;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string full_name(const onnx::NodeProto& node) {
  return is_standard(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
}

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

class GraphImporter {
 public:
  GraphImporter(onnx::ModelProto& model, ModelFolder folder)
      : proto_(*model.mutable_graph()), opset_(opset_of(model)), folder_(std::move(folder)) {
    for (const onnx::NodeProto& node : proto_.node()) used_.insert_range(names_read(node));
    for (const onnx::ValueInfoProto& output : proto_.output()) used_.insert(output.name());
    used_.erase("");
  }

  Graph run() && {
    import_body(proto_);
    for (const onnx::ValueInfoProto& output : proto_.output()) import_output(output);
    report_problems();
    if (graph_.outputs.empty()) reject("the model has no outputs");
    graph_.tidy();
    return std::move(graph_);
  }

 private:
  void import_body(onnx::GraphProto& body) {
    scopes_.emplace_back();
    for (onnx::TensorProto& tensor : *body.mutable_initializer()) import_initializer(tensor);
    for (const onnx::ValueInfoProto& input : body.input()) import_input(input);
    for (const int i : execution_order(body)) import_node(*body.mutable_node(i));
  }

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
    if (!scopes_.back().contains(name)) scopes_.back()[name] = graph_.add(Input{}, {});
  }

  void define(const std::string& name, ValueId value) {
    if (!name.empty() && !scopes_.back().emplace(name, value).second) {
      reject("the tensor {} is defined twice", in_quotes(name));
    }
  }

  ValueId value_named(const std::string& name) const {
    for (const auto& scope : std::views::reverse(scopes_)) {
      if (const auto found = scope.find(name); found != scope.end()) return found->second;
    }
    reject("nothing defines the tensor {}", in_quotes(name));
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
    if (scopes_.back().contains(input.name())) return;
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
    const std::string kind = in_quotes(full_name(node));
    attempt(kind.substr(1, kind.size() - 2), NodeReader::name_of(node), [&] { lower(node); });
    for (const std::string& name : node.output()) define_if_missing(name);
    if (graph_.nodes.size() > kMostNodes) {
      fail(Code::ResourceExhausted, "the model takes more than {} steps", kMostNodes);
    }
  }

  void verify(const onnx::NodeProto& node) const {
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset_);
    if (schema == nullptr) reject("this operator is not part of opset {}", opset_);
    // The checker refuses deprecated operators outright, and exporters still write them.
    if (!schema->Deprecated()) schema->Verify(node);
  }

  void lower(onnx::NodeProto& node) {
    const auto lowering = Lowerings::all().find(full_name(node));
    if (lowering == Lowerings::all().end()) reject("this operator is not supported");
    if (node.domain() != kMicrosoftDomain) verify(node);

    std::vector<ValueId> inputs;
    for (const std::string& name : node.input()) {
      inputs.push_back(name.empty() ? kAbsent : value_named(name));
    }
    NodeReader reader(node, opset_, std::move(inputs), graph_, notes_, folder_);
    const Lowering& lower = lowering->second.lower;
    std::vector<ValueId> outputs = lower ? std::vector{lower(reader)} : lower_if(reader);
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

  std::vector<ValueId> import_branch(onnx::GraphProto& branch) {
    if (branch.input_size() > 0) reject("a branch cannot have inputs");
    const std::shared_ptr<void> closer(nullptr, [&](void*) { scopes_.pop_back(); });
    import_body(branch);
    std::vector<ValueId> outputs;
    for (const onnx::ValueInfoProto& output : branch.output())
      outputs.push_back(value_named(output.name()));
    return outputs;
  }

  std::vector<ValueId> lower_if(NodeReader& node) {
    const std::vector<ValueId> first = import_branch(node.subgraph("then_branch"));
    const std::vector<ValueId> second = import_branch(node.subgraph("else_branch"));
    if (first.size() != node.output_count() || second.size() != node.output_count()) {
      reject("each branch must have {} outputs", node.output_count());
    }
    std::vector<ValueId> outputs;
    for (const auto [a, b] : std::views::zip(first, second))
      outputs.push_back(node.add(If{}, {a, b, node.input(0)}));
    return outputs;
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
  // The graph's values, then those of each branch that is being imported.
  std::vector<std::unordered_map<std::string, ValueId>> scopes_;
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
