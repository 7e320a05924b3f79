#include "model_loader/graph_importer.h"

#include <onnx/defs/schema.h>

#include <ranges>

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

void verify(const onnx::NodeProto& node, int opset) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset);
  if (schema == nullptr) reject("this operator is not part of opset {}", opset);
  // The checker refuses deprecated operators outright, and exporters still write them.
  if (!schema->Deprecated()) schema->Verify(node);
}

// Whether that input may be a sequence.
bool takes_sequence(const std::string& op, size_t input) {
  if (op == "Loop") return input >= 2;
  return input == 0 && (op == "Identity" || op == "ConcatFromSequence" ||
                        (op.starts_with("Sequence") && op != "SequenceConstruct"));
}

}  // namespace

Graph GraphImporter::import_model(onnx::GraphProto& proto) && {
  for (const onnx::NodeProto& node : proto.node()) model_.used.insert_range(names_read(node));
  for (const onnx::ValueInfoProto& output : proto.output()) model_.used.insert(output.name());
  import_initializers(proto);
  for (const onnx::ValueInfoProto& input : proto.input()) import_input(input);
  import_nodes(proto);
  for (const onnx::ValueInfoProto& output : proto.output()) import_output(output);
  model_.problems.report();
  if (graph_.outputs.empty()) reject("the model has no outputs");
  graph_.tidy();
  return std::move(graph_);
}

void GraphImporter::attempt(const std::string& kind, const std::string& name,
                            const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& exception) {
    model_.problems.add(kind, name, as_utf8(exception.what()));
  }
}

std::shared_ptr<void> GraphImporter::open_scope() {
  scopes_.emplace_back();
  return {nullptr, [this](void* /*null*/) { scopes_.pop_back(); }};
}

void GraphImporter::define_if_missing(const std::string& name) {
  if (!scopes_.back().contains(name)) scopes_.back()[name] = graph_.add(Input{}, {});
}

void GraphImporter::define(const std::string& name, ValueId value) {
  if (!name.empty() && !scopes_.back().emplace(name, value).second) {
    reject("the tensor {} is defined twice", in_quotes(name));
  }
}

ValueId GraphImporter::value_named(const std::string& name) {
  for (const auto& scope : std::views::reverse(scopes_)) {
    if (const auto found = scope.find(name); found != scope.end()) return found->second;
  }
  if (outer_ == nullptr) reject("nothing defines the tensor {}", in_quotes(name));
  return capture(outer_->value_named(name));
}

DType GraphImporter::dtype_of(ValueId id) {
  graph_.extend_dtypes(notes_.dtypes);
  return notes_.dtypes[id];
}

void GraphImporter::import_initializers(onnx::GraphProto& body) {
  for (onnx::TensorProto& tensor : *body.mutable_initializer()) {
    if (!tensor.name().empty() && model_.used.contains(tensor.name())) {
      attempt("weights", tensor.name(), [&] {
        define(tensor.name(),
               graph_.add_constant(import_tensor(tensor, model_.folder), as_utf8(tensor.name())));
      });
    }
    define_if_missing(tensor.name());
  }
}

void GraphImporter::import_input(const onnx::ValueInfoProto& input) {
  // Old exporters list every weight as an input too. It stays a constant.
  if (scopes_.back().contains(input.name())) return;
  attempt("input", input.name(), [&] {
    const ValueId value = graph_.add_input(import_port(input));
    const bool is_half = graph_.inputs.back().dtype == DType::Float16;
    define(input.name(), is_half ? graph_.add(Cast{DType::Float32}, {value}, input.name()) : value);
  });
  define_if_missing(input.name());
}

void GraphImporter::import_output(const onnx::ValueInfoProto& output) {
  attempt("output", output.name(), [&] {
    Port port = import_port(output);
    port.value = value_named(output.name());
    if (notes_.sequences.contains(port.value)) reject("it is a sequence, and not a tensor");
    if (port.dtype == DType::Float16) {
      port.value = graph_.add(Cast{DType::Float16}, {port.value}, output.name());
    }
    graph_.outputs.push_back(std::move(port));
  });
}

void GraphImporter::import_nodes(onnx::GraphProto& body) {
  for (const int i : execution_order(body)) {
    onnx::NodeProto& node = *body.mutable_node(i);
    const std::string op = full_name(node);
    const std::string quoted = in_quotes(op);
    const std::string kind = quoted.substr(1, quoted.size() - 2);
    if (Lowerings::all().contains(op)) {
      attempt(kind, NodeReader::name_of(node), [&] { lower(node, op); });
    } else {
      model_.problems.add_unsupported(kind, NodeReader::name_of(node));
    }
    for (const std::string& name : node.output()) define_if_missing(name);
    if (model_.nodes + graph_.nodes.size() > kMostNodes) {
      fail(Code::ResourceExhausted, "the model takes more than {} steps", kMostNodes);
    }
  }
}

void GraphImporter::lower(onnx::NodeProto& node, const std::string& op) {
  if (node.domain() != kMicrosoftDomain) verify(node, model_.opset);
  Values inputs;
  for (const std::string& name : node.input()) {
    const ValueId value = name.empty() ? kAbsent : value_named(name);
    if (notes_.sequences.contains(value) && !takes_sequence(op, inputs.size())) {
      reject("input {} is a sequence, and not a tensor", inputs.size());
    }
    inputs.push_back(value);
  }
  NodeReader reader(node, model_.opset, std::move(inputs), graph_, notes_, model_.folder);
  Values outputs;
  if (const Lowering& lowering = Lowerings::all().at(op).lower) {
    outputs = {lowering(reader)};
    outputs.append_range(reader.extra_outputs());
  } else if (op == "If") {
    outputs = lower_if(reader);
  } else {
    outputs = op == "Loop" ? lower_loop(reader) : lower_by_definition(node, reader);
  }
  reader.require_all_attributes_read();
  outputs.resize(node.output_size(), kAbsent);
  for (int i = 0; i < node.output_size(); ++i) {
    if (outputs[i] != kAbsent) {
      define(node.output(i), outputs[i]);
    } else if (reader.has_output(i) && model_.used.contains(node.output(i))) {
      reject("its output {} is not supported", i);
    }
  }
}

Graph import_graph(onnx::ModelProto& proto, const ModelFolder& folder) {
  inline_functions(proto);
  GraphImporter::Model model{.opset = opset_of(proto), .folder = folder};
  return GraphImporter(model).import_model(*proto.mutable_graph());
}

int newest_opset() {
  return onnx::OpSchemaRegistry::DomainToVersionRange::Instance()
      .Map()
      .at(onnx::ONNX_DOMAIN)
      .second;
}

}  // namespace convserve
