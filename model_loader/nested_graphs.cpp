#include <onnx/defs/schema.h>

#include <ranges>

#include "base/error.h"
#include "base/text.h"
#include "model_loader/graph_importer.h"
#include "model_loader/tensors.h"
#include "model_loader/wiring.h"

namespace convserve {
namespace {

onnx::FunctionProto definition_of(const onnx::NodeProto& proto, const onnx::OpSchema& schema,
                                  NodeReader& node) {
  const bool needs_context = schema.HasContextDependentFunction();
  const std::vector<int> opsets = needs_context ? schema.context_dependent_function_opset_versions()
                                                : schema.function_opset_versions();
  if (opsets.empty()) fail(Code::Unimplemented, "ONNX does not define this version of it");
  // A definition may be written in a later opset than its operator.
  const int opset = std::max(node.opset(), opsets.front());
  if (!needs_context) return *schema.GetFunction(opset);
  std::vector<onnx::TypeProto> types;
  for (const ValueId input : node.inputs()) {
    onnx::TypeProto& type = types.emplace_back();
    if (input != kAbsent)
      type.mutable_tensor_type()->set_elem_type(export_dtype(node.dtype_of(input)));
  }
  onnx::FunctionProto function;
  if (!schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(proto, types),
                                            function, opset)) {
    reject("its inputs or attributes are not valid");
  }
  return function;
}

// Gives the steps the caller's name, and its attributes where they refer to them.
void bind_attributes(onnx::GraphProto& body, const onnx::NodeProto& call,
                     const onnx::OpSchema& schema) {
  for (onnx::NodeProto& step : *body.mutable_node()) {
    step.set_name(NodeReader::name_of(call));
    for (onnx::AttributeProto attribute : std::exchange(*step.mutable_attribute(), {})) {
      const std::string name = attribute.name();
      if (attribute.has_g()) bind_attributes(*attribute.mutable_g(), call, schema);
      if (const std::string wanted = attribute.ref_attr_name(); !wanted.empty()) {
        const auto given = std::ranges::find(call.attribute(), wanted, &onnx::AttributeProto::name);
        attribute =
            given != call.attribute().end() ? *given : schema.attributes().at(wanted).default_value;
        attribute.set_name(name);
      }
      if (attribute.has_type()) *step.add_attribute() = std::move(attribute);
    }
  }
}

}  // namespace

GraphImporter::Values GraphImporter::import_nested(onnx::GraphProto& body) {
  import_initializers(body);
  import_nodes(body);
  Values outputs;
  for (const onnx::ValueInfoProto& output : body.output()) {
    outputs.push_back(output.name().empty() ? kAbsent : value_named(output.name()));
  }
  return outputs;
}

GraphImporter::Values GraphImporter::unpacked(const Values& values) const {
  Values parts;
  for (const ValueId value : values) {
    if (value == kAbsent) reject("one of its values has no name");
    parts.push_back(value);
    const auto sequence = notes_.sequences.find(value);
    if (sequence == notes_.sequences.end()) continue;
    parts.push_back(sequence->second.packed_elements());
  }
  return parts;
}

GraphImporter::Values GraphImporter::packed(const Values& parts, const Values& like,
                                            const NodeReader::Notes& notes_on_like) {
  Values values;
  for (auto part = parts.begin(); const ValueId original : like) {
    values.push_back(*part++);
    if (notes_on_like.sequences.contains(original)) notes_.sequences[values.back()] = {*part++};
  }
  return values;
}

GraphImporter::Values GraphImporter::lower_if(NodeReader& node) {
  const auto import_branch = [&](std::string_view attribute) {
    onnx::GraphProto& branch = node.subgraph(attribute);
    if (branch.input_size() > 0) reject("a branch cannot have inputs");
    if (std::cmp_not_equal(branch.output_size(), node.output_count())) {
      reject("each branch must have {} outputs", node.output_count());
    }
    const std::shared_ptr<void> scope = open_scope();
    return import_nested(branch);
  };
  const Values first = import_branch("then_branch");
  const Values second = import_branch("else_branch");
  Values chosen;
  for (const auto [a, b] : std::views::zip(unpacked(first), unpacked(second))) {
    if (notes_.sequences.contains(a) != notes_.sequences.contains(b)) {
      reject("one branch gives a sequence where the other gives a tensor");
    }
    chosen.push_back(node.add(If{}, {a, b, node.input(0)}));
  }
  return packed(chosen, first, notes_);
}

ValueId GraphImporter::capture(ValueId outer) {
  if (const auto found = captures_.find(outer); found != captures_.end()) return found->second;
  const std::string& name = outer_->graph_.nodes[outer].name;
  const Tensor* constant = outer_->graph_.constant(outer);
  if (constant == nullptr) captured_.push_back(outer);
  const ValueId own = captures_[outer] =
      constant != nullptr ? graph_.add_constant(*constant, name)
                          : graph_.add_input({.name = name, .dtype = outer_->dtype_of(outer)});
  if (const auto found = outer_->notes_.sequences.find(outer);
      found != outer_->notes_.sequences.end()) {
    Sequence sequence = found->second;
    sequence.elements = capture(sequence.elements);
    notes_.sequences[own] = sequence;
  }
  return own;
}

GraphImporter::Values GraphImporter::lower_loop(NodeReader& node) {
  onnx::GraphProto& proto = node.subgraph("body");
  const Values given = node.inputs() | std::views::drop(2) | std::ranges::to<Values>();
  if (proto.input_size() != 2 + std::ssize(given) || proto.output_size() <= std::ssize(given)) {
    reject("its body does not take and give the {} values that it carries", given.size());
  }
  const Values carried = unpacked(given);

  GraphImporter body(model_, this);
  Values own = {body.graph_.add_input({.dtype = DType::Int64}),
                body.graph_.add_input({.dtype = DType::Bool})};
  Values parts;
  for (const ValueId id : carried) parts.push_back(body.graph_.add_input({.dtype = dtype_of(id)}));
  own.append_range(body.packed(parts, given, notes_));
  for (const auto [input, id] : std::views::zip(proto.input(), own)) body.define(input.name(), id);

  const Values results = body.import_nested(proto);
  const Values outputs = body.unpacked(results);
  const size_t stacks = results.size() - 1 - given.size();
  bool agrees = outputs.size() == 1 + carried.size() + stacks;
  for (size_t i = 0; agrees && i < carried.size(); ++i) {
    agrees = body.dtype_of(outputs[1 + i]) == dtype_of(carried[i]);
  }
  if (!agrees) reject("its body changes the type of a value that it carries, or stacks a sequence");
  for (const ValueId id : outputs)
    body.graph_.outputs.push_back({.dtype = body.dtype_of(id), .value = id});
  // With no iterations, a stack has only the declared shape to go by.
  for (auto [port, declared] : std::views::zip(std::views::reverse(body.graph_.outputs),
                                               std::views::reverse(proto.output()))) {
    port.shape = import_shape(declared);
  }
  body.graph_.tidy();
  model_.nodes += body.graph_.nodes.size();

  Values inputs = {node.optional_input(0), node.optional_input(1)};
  inputs.append_range(carried);
  inputs.append_range(body.captured_);
  const auto graph = std::make_shared<const Graph>(std::move(body.graph_));
  const ValueId loop = node.add(Loop{graph, carried.size()}, inputs);
  Values made;
  for (size_t i = 1; i < graph->outputs.size(); ++i) {
    made.push_back(node.add(ResultOf{i - 1, graph->outputs[i].dtype}, {loop}));
  }
  Values all = packed(made, given, notes_);
  all.append_range(made | std::views::drop(carried.size()));
  return all;
}

// ONNX defines some operators as functions of others.
GraphImporter::Values GraphImporter::lower_by_definition(const onnx::NodeProto& proto,
                                                         NodeReader& node) {
  const onnx::OpSchema& schema = *onnx::OpSchemaRegistry::Schema(proto.op_type(), model_.opset);
  if (const int64_t mode = node.integer("qk_matmul_output_mode", 0); mode == 1 || mode == 2) {
    fail(Code::Unimplemented, "qk_matmul_output_mode {} is not supported", mode);
  }
  const onnx::FunctionProto function = definition_of(proto, schema, node);
  onnx::GraphProto body;
  *body.mutable_node() = function.node();
  bind_attributes(body, proto, schema);
  for (const onnx::AttributeProto& attribute : proto.attribute()) node.ignore({attribute.name()});
  for (int i = 0; i < proto.output_size(); ++i) {
    body.add_output()->set_name(node.has_output(i) ? function.output().at(i) : "");
  }
  for (const onnx::NodeProto& step : body.node()) model_.used.insert_range(names_read(step));

  const std::shared_ptr<void> scope = open_scope();
  for (int i = 0; i < function.input_size(); ++i) define(function.input(i), node.optional_input(i));
  const std::shared_ptr<void> restorer(
      nullptr, [this, opset = model_.opset](void* /*null*/) { model_.opset = opset; });
  for (const onnx::OperatorSetIdProto& set : function.opset_import()) {
    if (set.domain().empty()) model_.opset = static_cast<int>(set.version());
  }
  return import_nested(body);
}

}  // namespace convserve
