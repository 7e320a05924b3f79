#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graph/op.h"

namespace convserve {

// Every node makes one value, so a node's index names its value too.
using ValueId = size_t;
// An optional input that was left out.
constexpr ValueId kAbsent = SIZE_MAX;

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  std::string name;
  // Known for constants, and for every node of a specialised graph.
  TensorType type;

  ValueId input(size_t i) const { return i < inputs.size() ? inputs[i] : kAbsent; }
  // For example "Conv 'stem'".
  std::string description() const;
};

// A model's input or output.
struct Port {
  std::string name;
  DType dtype = DType::Float32;
  // None when even the rank is unknown. Sizes may be kDynamic.
  std::optional<Shape> shape;
  // For an output: what it returns.
  ValueId value = kAbsent;
};

// A model, as operators with typed attributes and one output each. It knows nothing of ONNX's
// opsets or of any device. It is a value: a rewrite changes a copy, and copies share their
// constants.
//
// Between rewrites, each node comes after its inputs and leads to an output.
struct Graph {
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;

  ValueId add(Op op, std::vector<ValueId> inputs, std::string name = {});
  ValueId add_constant(Tensor value, std::string name = {});
  ValueId add_input(Port port);

  // Null unless the value is made by a T.
  template <class T>
  const T* op(ValueId id) const {
    return id == kAbsent ? nullptr : std::get_if<T>(&nodes[id].op);
  }
  // Null unless the value is a constant.
  const Tensor* constant(ValueId id) const;

  // Adds the element types of the nodes that `known` lacks. They need no shapes.
  void extend_dtypes(std::vector<DType>& known) const;
  // How many nodes' inputs and graph outputs read each value.
  std::vector<int> use_counts() const;

  // Restores the invariant after a rewrite has rewired or appended nodes. Identity nodes go too.
  void tidy();
};

void require_declared_dtype(const Port& output, DType made);

// Gives each of the graph's loops a changed copy of its body.
void change_loop_bodies(Graph& graph, const std::function<void(const Node&, Graph&)>& change);

// Computes a resolved operator on the host. An absent input is null.
using Evaluator = std::function<Tensor(const Op& op, const std::vector<const Tensor*>& inputs,
                                       TensorType output)>;

}  // namespace convserve
