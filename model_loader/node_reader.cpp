#include "model_loader/node_reader.h"

#include <onnx/onnx_pb.h>

#include "base/error.h"
#include "base/text.h"
#include "model_loader/tensors.h"

namespace convserve {

namespace {

using Attribute = onnx::AttributeProto;

}  // namespace

ValueId Sequence::packed_elements() const {
  if (!split_axis) return elements;
  fail(Code::Unimplemented, "only SequenceAt and SequenceLength may read a SplitToSequence");
}

NodeReader::NodeReader(onnx::NodeProto& proto, int opset, std::vector<ValueId> inputs, Graph& graph,
                       Notes& notes, ModelFolder folder)
    : proto_(proto),
      opset_(opset),
      inputs_(std::move(inputs)),
      graph_(graph),
      notes_(notes),
      folder_(std::move(folder)) {}

std::string NodeReader::name_of(const onnx::NodeProto& proto) {
  return as_utf8(proto.name().empty() && !proto.output().empty() ? proto.output(0) : proto.name());
}

ValueId NodeReader::input(size_t i) const {
  if (optional_input(i) == kAbsent) reject("input {} is missing", i);
  return inputs_[i];
}

DType NodeReader::dtype_of(ValueId id) {
  graph_.extend_dtypes(notes_.dtypes);
  return notes_.dtypes[id];
}

bool NodeReader::follows_from_shapes(ValueId id) {
  std::vector<bool>& known = notes_.follows_from_shapes;
  while (known.size() <= id) {
    const Node& node = graph_.nodes[known.size()];
    const auto follows = [&](ValueId input) { return input == kAbsent || known[input]; };
    known.push_back(is_any_of<ShapeOf>(node.op) ||
                    (!is_any_of<Input>(node.op) && !is_never_planned(node.op) &&
                     std::ranges::all_of(node.inputs, follows)));
  }
  return known[id];
}

ValueId NodeReader::as_float32(ValueId id) {
  if (dtype_of(id) == DType::Float32) return id;
  const auto form = notes_.float32_forms.find(id);
  return form != notes_.float32_forms.end() ? form->second : add(Cast{DType::Float32}, {id});
}

ValueId NodeReader::add_exact_cast(DType to, ValueId values) {
  const ValueId cast = add(Cast{to}, {values});
  note_float32_form(cast, values);
  return cast;
}

ValueId NodeReader::stand_in(const std::function<ValueId(NodeReader&)>& lower,
                             std::vector<ValueId> inputs, int opset) {
  NodeReader other(proto_, opset, std::move(inputs), graph_, notes_, folder_);
  const ValueId result = lower(other);
  read_.merge(other.read_);
  return result;
}

size_t NodeReader::output_count() const { return proto_.output_size(); }

bool NodeReader::has_output(size_t i) const {
  return i < output_count() && !proto_.output(static_cast<int>(i)).empty();
}

bool NodeReader::has(std::string_view attribute) const {
  return std::ranges::any_of(proto_.attribute(),
                             [&](const Attribute& item) { return item.name() == attribute; });
}

Attribute* NodeReader::find(std::string_view attribute, int type) {
  for (Attribute& item : *proto_.mutable_attribute()) {
    if (item.name() != attribute) continue;
    if (item.type() != type) reject("the attribute {} has the wrong type", attribute);
    read_.emplace(attribute);
    return &item;
  }
  return nullptr;
}

int64_t NodeReader::integer(std::string_view attribute, int64_t fallback) {
  const Attribute* item = find(attribute, Attribute::INT);
  return item != nullptr ? item->i() : fallback;
}

bool NodeReader::flag(std::string_view attribute, bool fallback) {
  return integer(attribute, fallback ? 1 : 0) != 0;
}

float NodeReader::real(std::string_view attribute, float fallback) {
  const Attribute* item = find(attribute, Attribute::FLOAT);
  return item != nullptr ? item->f() : fallback;
}

std::string NodeReader::string(std::string_view attribute, std::string_view fallback) {
  const Attribute* item = find(attribute, Attribute::STRING);
  return item != nullptr && !item->s().empty() ? item->s() : std::string(fallback);
}

std::vector<int64_t> NodeReader::integers(std::string_view attribute) {
  const Attribute* item = find(attribute, Attribute::INTS);
  if (item == nullptr) return {};
  return {item->ints().begin(), item->ints().end()};
}

std::vector<double> NodeReader::reals(std::string_view attribute) {
  const Attribute* item = find(attribute, Attribute::FLOATS);
  if (item == nullptr) return {};
  return {item->floats().begin(), item->floats().end()};
}

std::vector<std::string> NodeReader::strings(std::string_view attribute) {
  const Attribute* item = find(attribute, Attribute::STRINGS);
  if (item == nullptr) return {};
  return {item->strings().begin(), item->strings().end()};
}

std::optional<DType> NodeReader::element_type(std::string_view attribute) {
  if (!has(attribute)) return std::nullopt;
  const DType dtype = import_dtype(integer(attribute, 0));
  return dtype == DType::Float16 ? DType::Float32 : dtype;
}

Tensor NodeReader::tensor(std::string_view attribute) {
  Attribute* item = find(attribute, Attribute::TENSOR);
  if (item == nullptr) fail(Code::Unimplemented, "it needs a tensor as its {}", attribute);
  return import_tensor(*item->mutable_t(), folder_);
}

onnx::GraphProto& NodeReader::subgraph(std::string_view attribute) {
  Attribute* item = find(attribute, Attribute::GRAPH);
  if (item == nullptr) reject("{} is missing", attribute);
  return *item->mutable_g();
}

void NodeReader::refuse_value(std::string_view attribute, std::string_view value) {
  fail(Code::Unimplemented, "{} {} is not supported", attribute, in_quotes(value));
}

void NodeReader::ignore(std::initializer_list<std::string_view> attributes) {
  for (const std::string_view attribute : attributes) read_.emplace(attribute);
}

ValueId NodeReader::attribute_or_input(std::string_view attribute, size_t input) {
  return has(attribute) ? add_integers(integers(attribute)) : optional_input(input);
}

ValueId NodeReader::add(Op op, std::vector<ValueId> inputs) {
  return graph_.add(std::move(op), std::move(inputs), name_of(proto_));
}

ValueId NodeReader::add_constant(Tensor value) {
  return graph_.add_constant(std::move(value), name_of(proto_));
}

ValueId NodeReader::add_scalar(double value) {
  return add_constant(Tensor::from_reals({DType::Float32, {}}, {value}));
}

ValueId NodeReader::add_integers(const std::vector<int64_t>& values) {
  return add_constant(Tensor::from_integers({DType::Int64, {std::ssize(values)}}, values));
}

void NodeReader::require_all_attributes_read() const {
  for (const Attribute& item : proto_.attribute()) {
    if (!read_.contains(item.name())) {
      fail(Code::Unimplemented, "the attribute {} is not supported", in_quotes(item.name()));
    }
  }
}

}  // namespace convserve
