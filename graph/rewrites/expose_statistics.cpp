#include "graph/rewrites/rewrites.h"

namespace convserve {
namespace {

// An InstanceNorm or a GroupNorm.
struct Norm {
  ValueId input = kAbsent;
  ValueId scale = kAbsent;
  ValueId bias = kAbsent;
  int64_t group_size = 1;
  float epsilon = 0;
  std::string name;
};

Norm as_instance_norm(const Graph& graph, ValueId id) {
  const Node& node = graph.nodes[id];
  return {.input = node.inputs[0],
          .scale = node.inputs[1],
          .bias = node.inputs[2],
          .epsilon = std::get<InstanceNorm>(node.op).epsilon,
          .name = node.name};
}

// Exporters write it as a Reshape to [N, groups, ...], an InstanceNorm and a Reshape back.
std::optional<Norm> as_group_norm(const Graph& graph, ValueId id) {
  if (graph.op<Reshape>(id) == nullptr) return std::nullopt;
  const ValueId middle = graph.nodes[id].inputs[0];
  if (graph.op<InstanceNorm>(middle) == nullptr) return std::nullopt;
  Norm norm = as_instance_norm(graph, middle);
  if (graph.op<Reshape>(norm.input) == nullptr) return std::nullopt;
  norm.input = graph.nodes[norm.input].inputs[0];
  const Shape& image = graph.nodes[id].type.shape;
  const Shape& grouped = graph.nodes[middle].type.shape;
  if (graph.nodes[norm.input].type.shape != image || image.size() < 3 ||
      element_count(image) == 0 || image[0] != grouped[0] || image[1] % grouped[1] != 0) {
    return std::nullopt;
  }
  norm.group_size = image[1] / grouped[1];
  return norm;
}

void replace(Graph& graph, ValueId id, const Norm& norm) {
  const TensorType image = graph.nodes[id].type;
  const auto add = [&](Op op, std::vector<ValueId> inputs, Shape shape) {
    const ValueId added = graph.add(std::move(op), std::move(inputs), norm.name);
    graph.nodes[added].type = {image.dtype, std::move(shape)};
    return added;
  };
  const size_t rank = image.shape.size();
  const auto per_channel = [&](int64_t samples) {
    Shape shape = {samples, image.shape[1]};
    shape.resize(rank, 1);
    return shape;
  };
  const auto spread = [&](ValueId per_group) {
    const int64_t groups = image.shape[1] / norm.group_size;
    const ValueId column = add(Reshape{}, {per_group}, {groups, 1});
    return add(Reshape{}, {add(Expand{}, {column}, {groups, norm.group_size})}, per_channel(1));
  };

  const Shape small = per_channel(image.shape[0]);
  const ValueId moments = add(Moments{norm.group_size}, {norm.input}, per_channel(2 * small[0]));
  Slice half{.starts = Index(rank, 0), .steps = Index(rank, 1)};
  const ValueId mean = add(half, {moments}, small);
  half.starts[0] = small[0];
  const ValueId variance = add(half, {moments}, small);

  using enum Binary::Kind;
  const ValueId epsilon = graph.add_constant(Tensor::from_reals({image.dtype, {}}, {norm.epsilon}));
  const ValueId deviation =
      add(Unary{Unary::Kind::Sqrt}, {add(Binary{Add}, {variance, epsilon}, small)}, small);
  const ValueId factor = add(Binary{Div}, {spread(norm.scale), deviation}, small);
  const ValueId centred = add(Binary{Sub}, {norm.input, mean}, image.shape);
  // The small operands come first, so that the steps on the image end up next to each other.
  const ValueId scaled = add(Binary{Mul}, {factor, centred}, image.shape);
  const ValueId result = add(Binary{Add}, {spread(norm.bias), scaled}, image.shape);
  graph.nodes[id].op = Identity{};
  graph.nodes[id].inputs = {result};
}

}  // namespace

void expose_statistics(Graph& graph) {
  // Backwards, so that a GroupNorm is seen before the InstanceNorm inside it.
  for (ValueId id = graph.nodes.size(); id-- > 0;) {
    if (const std::optional<Norm> norm = as_group_norm(graph, id)) {
      replace(graph, id, *norm);
    } else if (graph.op<InstanceNorm>(id) != nullptr && graph.nodes[id].type.bytes() > 0) {
      replace(graph, id, as_instance_norm(graph, id));
    }
  }
  graph.tidy();
}

}  // namespace convserve
