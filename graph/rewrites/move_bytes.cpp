#include <algorithm>
#include <map>
#include <numeric>

#include "graph/rewrites/quantized.h"

namespace convserve {
namespace {

constexpr int32_t kSignOffset = 128;

// Whether each element of the result is one of the inputs', or a Pad's value, picked in a way that
// no rising function of the elements changes.
bool picks_elements(const Op& op) {
  const auto* pool = std::get_if<Pool>(&op);
  if (pool == nullptr) return only_moves(op);
  // A window that lies wholly in the padding gives minus infinity.
  const Window& window = pool->window;
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t pad = std::max(window.pads_before[axis], window.pads_after[axis]);
    if (pad >= window.kernel[axis] || (pad > 0 && window.dilations[axis] > 1)) return false;
  }
  return pool->kind == Pool::Kind::Max;
}

Quantization as_unsigned(Quantization quantization) {
  for (int32_t& zero_point : quantization.zero_points) zero_point += kSignOffset;
  quantization.low += kSignOffset;
  quantization.high += kSignOffset;
  return quantization;
}

Lookup sign_flip() {
  ByteTable table;
  std::ranges::iota(table, uint8_t{kSignOffset});
  return {std::make_shared<const ByteTable>(table)};
}

// The same operator on bytes. `convert` gives the byte for a Pad's value.
template <class Convert>
Op on_bytes(Op op, const Convert& convert) {
  if (auto* pad = std::get_if<Pad>(&op)) {
    const auto value = static_cast<float>(pad->value.reals()[0]);
    pad->value = Tensor::from_integers({DType::UInt8, {}}, {convert(value)});
  }
  return op;
}

// Each value's bytes plus 128, if it is int8. `twins` has those of the nodes before it.
ValueId add_twin(Graph& graph, ValueId id, const std::vector<ValueId>& twins) {
  Node node = graph.nodes[id];
  if (const auto* op = std::get_if<Quantize>(&node.op)) {
    return add_like(graph, id, DType::UInt8, Quantize{as_unsigned(op->quantization)}, node.inputs);
  }
  if (!picks_elements(node.op)) return add_like(graph, id, DType::UInt8, sign_flip(), {id});
  for (ValueId& input : node.inputs) input = twins[input];
  const auto shifted = [](float value) { return static_cast<int32_t>(value) + kSignOffset; };
  return add_like(graph, id, DType::UInt8, on_bytes(node.op, shifted), node.inputs);
}

// For a Quantize with one scale. Any that it adds is appended, and so gets its turn too.
void hoist_quantize(Graph& graph, ValueId id, std::vector<int>& uses) {
  const Quantize op = *graph.op<Quantize>(id);
  const ValueId source = graph.nodes[id].inputs[0];
  Node mover = graph.nodes[source];
  // A Slice may read only a small part of its input.
  if (uses[source] != 1 || !picks_elements(mover.op) || is_any_of<Slice>(mover.op)) return;
  for (ValueId& input : mover.inputs) {
    input = add_like(graph, input, DType::UInt8, op, {input});
    uses.push_back(1);
  }
  mover.op = on_bytes(mover.op, [&](float value) { return op.quantization.quantize(value); });
  mover.type.dtype = DType::UInt8;
  graph.nodes[id] = std::move(mover);
}

void merge_equal_quantizers(Graph& graph) {
  std::multimap<ValueId, ValueId> readers;
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    const auto* op = graph.op<Quantize>(id);
    if (op == nullptr) continue;
    const ValueId source = graph.nodes[id].inputs[0];
    const auto [first, last] = readers.equal_range(source);
    const auto equal = std::find_if(first, last, [&](const auto& reader) {
      const Quantize& other = *graph.op<Quantize>(reader.second);
      return other.to == op->to && other.quantization == op->quantization;
    });
    if (equal == last) {
      readers.emplace(source, id);
    } else {
      replace_value(graph, id, equal->second);
    }
  }
  graph.tidy();
}

void sink_dequantize(Graph& graph, ValueId id) {
  Node mover = graph.nodes[id];
  const auto* first = per_tensor<Dequantize>(graph, mover.input(0));
  if (first == nullptr || !picks_elements(mover.op)) return;
  const Quantization quantization = first->quantization;
  for (ValueId& input : mover.inputs) {
    const auto* op = per_tensor<Dequantize>(graph, input);
    if (op == nullptr || op->quantization != quantization) return;
    input = graph.nodes[input].inputs[0];
  }
  bool is_exact = true;
  const Op moved = on_bytes(mover.op, [&](float value) {
    is_exact = quantization.dequantize(quantization.quantize(value)) == value;
    return quantization.quantize(value);
  });
  if (!is_exact) return;
  const ValueId bytes = add_like(graph, id, DType::UInt8, moved, mover.inputs);
  graph.nodes[id].op = Dequantize{quantization};
  graph.nodes[id].inputs = {bytes};
}

}  // namespace

void make_bytes_unsigned(Graph& graph) {
  std::vector<ValueId> twins(graph.nodes.size(), kAbsent);
  for (ValueId id = 0; id < twins.size(); ++id) {
    if (graph.nodes[id].type.dtype == DType::Int8) twins[id] = add_twin(graph, id, twins);
    Node& node = graph.nodes[id];
    if (const auto* op = std::get_if<Dequantize>(&node.op)) {
      if (twins[node.inputs[0]] == kAbsent || graph.constant(node.inputs[0]) != nullptr) continue;
      node.op = Dequantize{as_unsigned(op->quantization)};
      node.inputs = {twins[node.inputs[0]]};
    } else if (is_any_of<Quantize>(node.op) && twins[id] != kAbsent) {
      node.op = sign_flip();
      node.inputs = {twins[id]};
    }
  }
  graph.tidy();
}

void move_bytes(Graph& graph) {
  for (ValueId id = 0, count = graph.nodes.size(); id < count; ++id) sink_dequantize(graph, id);
  graph.tidy();
  merge_equal_quantizers(graph);
  std::vector<int> uses = graph.use_counts();
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    if (per_tensor<Quantize>(graph, id) != nullptr) hoist_quantize(graph, id, uses);
  }
  graph.tidy();
  merge_equal_quantizers(graph);
}

}  // namespace convserve
