#include "graph/rewrites/image_steps.h"

#include <algorithm>

namespace convserve {

void normalize_input(Graph& graph, size_t input, DType samples,
                     const Normalization& normalization) {
  graph.inputs[input].dtype = samples;
  for (ValueId id = graph.nodes.size(); id-- > 0;) {
    const auto* port = graph.op<Input>(id);
    if (port == nullptr || port->index != input) continue;
    const std::string name = graph.nodes[id].name;
    ValueId value = graph.add(Cast{DType::Float32}, {graph.add(Input{input}, {}, name)}, name);
    const auto apply = [&](Binary::Kind kind, const std::vector<float>& operand, float neutral) {
      if (std::ranges::all_of(operand, [&](float x) { return x == neutral; })) return;
      Shape shape(4, 1);
      shape[normalization.channel_axis] = std::ssize(operand);
      const Tensor constant =
          Tensor::from_reals({DType::Float32, shape}, {operand.begin(), operand.end()});
      value = graph.add(Binary{kind}, {value, graph.add_constant(constant)}, name);
    };
    apply(Binary::Kind::Div, {normalization.divisor}, 1);
    apply(Binary::Kind::Sub, normalization.mean, 0);
    apply(Binary::Kind::Div, normalization.deviation, 1);
    graph.nodes[id] = {Identity{}, {value}};
  }
  graph.tidy();
}

void mask_output(Graph& graph, size_t output, const ClassMask& mask) {
  const std::string name = graph.outputs[output].name;
  ValueId value = graph.outputs[output].value;
  // They keep the scores' order, but may make two equal, or turn an infinity into a NaN.
  if (mask.scores == ClassMask::Scores::Sigmoid) {
    value = graph.add(Unary{Unary::Kind::Sigmoid}, {value}, name);
  } else if (mask.scores == ClassMask::Scores::Softmax) {
    value = graph.add(Softmax{mask.channel_axis}, {value}, name);
  }
  const Reduce argmax{.kind = Reduce::Kind::ArgMax, .mask_classes = mask.classes};
  const ValueId axes =
      graph.add_constant(Tensor::from_integers({DType::Int64, {1}}, {mask.channel_axis}));
  graph.outputs[output].value = graph.add(argmax, {value, axes}, name);
  graph.outputs[output].dtype = argmax.index_dtype();
  graph.tidy();
}

}  // namespace convserve
