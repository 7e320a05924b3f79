#include "graph/rewrites/quantized.h"

namespace convserve {
namespace {

class Expander {
 public:
  Expander(Graph& graph, ValueId id, Quantization quantization)
      : graph_(graph), id_(id), quantization_(std::move(quantization)) {}

  // Returns the whole numbers, while they are still float32.
  ValueId quantize(DType to) {
    ValueId value = with(BinaryKind::Div, graph_.nodes[id_].inputs[0], quantization_.scales);
    value = with(BinaryKind::Add, add(Unary{UnaryKind::Round}, {value}), quantization_.zero_points);
    const Unary clip{UnaryKind::Clip, static_cast<float>(quantization_.low),
                     static_cast<float>(quantization_.high)};
    value = add(clip, {value});
    graph_.nodes[id_].op = Cast{to};
    graph_.nodes[id_].inputs = {value};
    return value;
  }

  // `numbers` is what quantize() returned for its input, or kAbsent.
  void dequantize(ValueId numbers) {
    if (numbers == kAbsent) numbers = add(Cast{DType::Float32}, graph_.nodes[id_].inputs);
    numbers = with(BinaryKind::Sub, numbers, quantization_.zero_points);
    replace_value(graph_, id_, with(BinaryKind::Mul, numbers, quantization_.scales));
  }

 private:
  ValueId add(Op op, std::vector<ValueId> inputs) {
    return add_like(graph_, id_, DType::Float32, std::move(op), std::move(inputs));
  }

  template <class Number>
  ValueId with(BinaryKind kind, ValueId value, const std::vector<Number>& operand) {
    Shape shape;
    if (!quantization_.is_per_tensor()) {
      shape.assign(graph_.nodes[id_].type.shape.size() - quantization_.axis, 1);
      shape[0] = std::ssize(operand);
    }
    const Tensor constant =
        Tensor::from_reals({DType::Float32, shape}, {operand.begin(), operand.end()});
    return add(Binary{kind}, {value, graph_.add_constant(constant)});
  }

  Graph& graph_;
  ValueId id_;
  Quantization quantization_;
};

// A Quantize and the Dequantize that undoes it are one step, with no bytes between them.
void round_without_bytes(Graph& graph) {
  for (Node& node : graph.nodes) {
    const auto* back = std::get_if<Dequantize>(&node.op);
    const auto* there = per_tensor<Quantize>(graph, node.input(0));
    if (back == nullptr || there == nullptr || back->quantization != there->quantization) continue;
    Unary rounding = fake_quantize(there->quantization);
    rounding.beta -= static_cast<float>(there->quantization.low);
    node.op = rounding;
    node.inputs = graph.nodes[node.inputs[0]].inputs;
  }
}

}  // namespace

void expand_quantization(Graph& graph, bool keeps_simple_ones) {
  if (!keeps_simple_ones) round_without_bytes(graph);
  graph.tidy();
  std::vector<ValueId> numbers(graph.nodes.size(), kAbsent);
  const auto stays = [&](const auto& op) {
    return keeps_simple_ones && op.quantization.is_per_tensor();
  };
  for (ValueId id = 0; id < numbers.size(); ++id) {
    if (const auto* op = graph.op<Quantize>(id); op != nullptr && !stays(*op)) {
      numbers[id] = Expander(graph, id, op->quantization).quantize(op->to);
    }
    const auto* op = graph.op<Dequantize>(id);
    if (op == nullptr) continue;
    const ValueId source = graph.nodes[id].inputs[0];
    if (const Tensor* weights = graph.constant(source)) {
      graph.nodes[id].op = Constant{op->float_weights(*weights)};
      graph.nodes[id].inputs.clear();
    } else if (!stays(*op)) {
      Expander(graph, id, op->quantization).dequantize(numbers[source]);
    }
  }
  graph.tidy();
}

}  // namespace convserve
