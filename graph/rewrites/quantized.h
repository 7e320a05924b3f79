#pragma once

#include "graph/graph.h"

// Rewrites for a specialised graph that holds Quantize and Dequantize. A device that computes on
// bytes takes all of them in this order, with fuse_epilogues() before absorb_quantization(). Any
// other takes only the last.

namespace convserve {

// Gives activations as uint8 where they were int8, so that kernels need only the one type.
void make_bytes_unsigned(Graph& graph);

// Moves Quantize before, and Dequantize after, the operators that only move or pick elements.
void move_bytes(Graph& graph);

// Makes a Lookup of each chain of element-wise operators that leads from one byte to another.
void tabulate_byte_functions(Graph& graph, const Evaluator& evaluate);

// Where a layer's result is quantised only to be added to a residual, rounds it with FakeQuantize
// instead, so that the sum can join the layer's epilogue. A Relu or a Clip before any other
// Quantize becomes its bounds.
void shorten_quantized_chains(Graph& graph);

// Gives operators their Encodings, in place of the Dequantize before and the Quantize after them.
void absorb_quantization(Graph& graph);

// Writes what is left as float32 arithmetic on float32 weights. With `keeps_simple_ones`, an
// activation's Quantize or Dequantize stays if it has one scale.
void expand_quantization(Graph& graph, bool keeps_simple_ones);

// What these rewrites share.

// Null unless the value is made by a T that has one scale and reads an activation.
template <class T>
const T* per_tensor(const Graph& graph, ValueId id) {
  const T* op = graph.op<T>(id);
  if (op == nullptr || graph.constant(graph.nodes[id].inputs[0]) != nullptr) return nullptr;
  return op->quantization.is_per_tensor() ? op : nullptr;
}

// Adds a node that has the shape and the name of `like`.
inline ValueId add_like(Graph& graph, ValueId like, DType dtype, Op op,
                        std::vector<ValueId> inputs) {
  const ValueId added = graph.add(std::move(op), std::move(inputs), graph.nodes[like].name);
  graph.nodes[added].type = {dtype, graph.nodes[like].type.shape};
  return added;
}

// Its readers read `other` once the graph is tidied.
inline void replace_value(Graph& graph, ValueId id, ValueId other) {
  graph.nodes[id].op = Identity{};
  graph.nodes[id].inputs = {other};
}

inline Unary fake_quantize(const Quantization& unsigned_bytes) {
  return {UnaryKind::FakeQuantize, unsigned_bytes.scale(),
          static_cast<float>(unsigned_bytes.zero_point())};
}

}  // namespace convserve
