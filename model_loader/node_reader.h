#pragma once

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "model_loader/files.h"

namespace onnx {
class AttributeProto;
class GraphProto;
class NodeProto;
}  // namespace onnx

namespace convserve {

// An ONNX sequence is two values. The one that stands for it is a table with a row for each tensor,
// as JoinSequence takes it, and `elements` has all of theirs, one tensor after another.
struct Sequence {
  ValueId elements = kAbsent;
  // If it is set, the tensors are instead parts of `elements` on this axis, and the table is a list
  // of their lengths.
  std::optional<int64_t> split_axis;
  bool drops_axis = false;

  // Throws for one that was split.
  ValueId packed_elements() const;
};

// One ONNX node, as the function that lowers it sees it. It notes which attributes were read, so
// that none can be dropped unnoticed.
class NodeReader {
 public:
  // What lowerings know of the values so far.
  struct Notes {
    std::vector<DType> dtypes;
    std::vector<bool> follows_from_shapes;
    std::map<ValueId, Sequence> sequences;
    // For some tensors of whole numbers, a float32 one with the same values.
    std::map<ValueId, ValueId> float32_forms;
  };

  NodeReader(onnx::NodeProto& proto, int opset, std::vector<ValueId> inputs, Graph& graph,
             Notes& notes, ModelFolder folder);

  static std::string name_of(const onnx::NodeProto& proto);

  int opset() const { return opset_; }
  const std::vector<ValueId>& inputs() const { return inputs_; }
  ValueId input(size_t i) const;
  ValueId optional_input(size_t i) const { return i < inputs_.size() ? inputs_[i] : kAbsent; }
  const Tensor* constant(ValueId id) const { return graph_.constant(id); }
  // Float16 counts as float32, in which it is computed.
  DType dtype_of(ValueId id);
  // Whether planning can know it, since it depends on no input's elements.
  bool follows_from_shapes(ValueId id);
  std::map<ValueId, Sequence>& sequences() { return notes_.sequences; }
  size_t output_count() const;
  bool has_output(size_t i) const;

  bool has(std::string_view attribute) const;
  int64_t integer(std::string_view attribute, int64_t fallback);
  bool flag(std::string_view attribute, bool fallback = false);
  float real(std::string_view attribute, float fallback);
  std::string string(std::string_view attribute, std::string_view fallback);
  // Float16 counts as float32.
  std::optional<DType> element_type(std::string_view attribute);
  // These three are empty for an absent attribute.
  std::vector<int64_t> integers(std::string_view attribute);
  std::vector<double> reals(std::string_view attribute);
  std::vector<std::string> strings(std::string_view attribute);
  Tensor tensor(std::string_view attribute);
  onnx::GraphProto& subgraph(std::string_view attribute);
  // The first choice is the default.
  template <class T>
  T choice(std::string_view attribute,
           std::initializer_list<std::pair<std::string_view, T>> choices) {
    const std::string chosen = string(attribute, choices.begin()->first);
    for (const auto& [name, value] : choices) {
      if (name == chosen) return value;
    }
    refuse_value(attribute, chosen);
  }
  // For attributes that do not affect inference.
  void ignore(std::initializer_list<std::string_view> attributes);
  // A list that early opsets give as an attribute and later ones as an input; kAbsent if neither.
  ValueId attribute_or_input(std::string_view attribute, size_t input);

  ValueId add(Op op, std::vector<ValueId> inputs);
  // For float32 values that the type holds exactly, so that a reader may skip the way back.
  ValueId add_exact_cast(DType to, ValueId values);
  void note_float32_form(ValueId id, ValueId form) { notes_.float32_forms[id] = form; }
  // It adds a Cast only if there is no such form already.
  ValueId as_float32(ValueId id);
  ValueId add_constant(Tensor value);
  ValueId add_scalar(double value);
  ValueId add_integers(const std::vector<int64_t>& values);

  // Lowers another operator that has this one's attributes, as if it had these inputs.
  ValueId stand_in(const std::function<ValueId(NodeReader&)>& lower, std::vector<ValueId> inputs,
                   int opset);

  // For a node with several outputs; the first is what the lowering returns. kAbsent stands for one
  // that is not supported.
  void add_extra_output(ValueId value) { extra_outputs_.push_back(value); }
  const std::vector<ValueId>& extra_outputs() const { return extra_outputs_; }

  void require_all_attributes_read() const;

 private:
  onnx::AttributeProto* find(std::string_view attribute, int type);
  [[noreturn]] static void refuse_value(std::string_view attribute, std::string_view value);

  onnx::NodeProto& proto_;
  int opset_;
  std::vector<ValueId> inputs_;
  Graph& graph_;
  Notes& notes_;
  ModelFolder folder_;
  std::set<std::string, std::less<>> read_;
  std::vector<ValueId> extra_outputs_;
};

}  // namespace convserve
