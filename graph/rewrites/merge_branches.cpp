#include "graph/rewrites/merge_branches.h"

#include <algorithm>

#include "base/error.h"
#include "graph/layout.h"

namespace convserve {
namespace {

// A Conv whose attributes are explicit, with its constants.
struct Filter {
  ValueId input = kAbsent;
  Window window;
  int64_t group = 1;
  Tensor weights;
  std::vector<float> bias;
};

// None also for attributes that do not fit, which resolve() will report.
std::optional<Filter> as_filter(const Graph& graph, ValueId id) {
  const auto* conv = graph.op<Conv>(id);
  const Node& node = graph.nodes[id];
  const Tensor* weights = conv != nullptr ? float_constant(graph, node.input(1)) : nullptr;
  if (weights == nullptr || conv->window.auto_pad != AutoPad::Explicit) return std::nullopt;
  Filter filter{node.inputs[0], conv->window, conv->group, *weights};
  try {
    fit_window_to_weights(weights->shape(), conv->group, filter.window);
  } catch (const Error&) {
    return std::nullopt;
  }
  filter.bias.resize(weights->shape()[0]);
  if (node.input(2) == kAbsent) return filter;
  const Tensor* bias = float_constant(graph, node.input(2));
  if (bias == nullptr || bias->shape() != Shape{weights->shape()[0]}) return std::nullopt;
  std::ranges::copy(bias->elements<float>(), filter.bias.begin());
  return filter;
}

// The value as a pointwise filter in the groups of `other`, if it is a scaled copy of that's input.
std::optional<Filter> as_diagonal(const Graph& graph, ValueId id, const Filter& other) {
  const int64_t channels = other.weights.shape()[0];
  const int64_t inputs = other.weights.shape()[1];
  const Node& node = graph.nodes[id];
  const bool is_scaled = is_any_of<ScaleShift>(node.op) && node.inputs[0] == other.input;
  // A dense layer adds its input for nothing, and with less rounding, as its residual.
  if (inputs * other.group != channels || !(is_scaled || (id == other.input && inputs == 1))) {
    return std::nullopt;
  }
  std::vector<float> scales(channels, 1);
  Filter filter{.input = other.input, .group = other.group, .bias = std::vector<float>(channels)};
  for (size_t i = 1; is_scaled && i < 3; ++i) {
    const Tensor* values = float_constant(graph, node.input(i));
    if (values == nullptr || values->shape() != Shape{channels}) return std::nullopt;
    std::ranges::copy(values->elements<float>(), (i == 1 ? scales : filter.bias).begin());
  }
  Shape shape = {channels, inputs};
  shape.resize(other.weights.shape().size(), 1);
  filter.weights = Tensor({DType::Float32, shape});
  const std::span<float> weights = filter.weights.elements<float>();
  std::ranges::fill(weights, 0);
  for (int64_t c = 0; c < channels; ++c) weights[(c * inputs) + (c % inputs)] = scales[c];
  fit_window_to_weights(shape, filter.group, filter.window);
  return filter;
}

// The tap of `outer` on which the first of `inner` lies, if the two give the same outputs' sizes
// and every tap of `inner` lies on one.
std::optional<Index> first_tap(const Window& outer, const Window& inner) {
  if (outer.strides != inner.strides) return std::nullopt;
  Index first;
  for (size_t axis = 0; axis < outer.rank(); ++axis) {
    const int64_t dilation = outer.dilations[axis];
    const int64_t before = outer.pads_before[axis] - inner.pads_before[axis];
    const int64_t after = outer.pads_after[axis] - inner.pads_after[axis];
    if (before < 0 || after < 0 || before + after != outer.extent(axis) - inner.extent(axis) ||
        before % dilation != 0 || (inner.kernel[axis] > 1 && inner.dilations[axis] != dilation)) {
      return std::nullopt;
    }
    first.push_back(before / dilation);
  }
  return first;
}

std::optional<Filter> sum_of(Filter outer, const Filter& inner) {
  const Shape& shape = outer.weights.shape();
  const Shape& part = inner.weights.shape();
  if (outer.input != inner.input || outer.group != inner.group || shape.size() != part.size() ||
      shape[0] != part[0] || shape[1] != part[1]) {
    return std::nullopt;
  }
  const std::optional<Index> first = first_tap(outer.window, inner.window);
  if (!first) return std::nullopt;
  const View taps = View::row_major({DType::Float32, outer.window.kernel});
  std::vector<int64_t> places;
  for_each_index(whole_box(inner.window.kernel), [&](const Index& tap) {
    places.push_back(taps.offset_of(tap) + taps.offset_of(*first));
  });

  // Into a copy, since other nodes may share the original.
  Tensor weights(outer.weights.type());
  std::ranges::copy(outer.weights.elements<float>(), weights.elements<float>().begin());
  const float* from = inner.weights.elements<float>().data();
  const int64_t count = element_count(outer.window.kernel);
  for (std::span<float> to = weights.elements<float>(); !to.empty(); to = to.subspan(count)) {
    for (const int64_t place : places) to[place] += *from++;
  }
  outer.weights = weights;
  std::ranges::transform(outer.bias, inner.bias, outer.bias.begin(), std::plus{});
  return outer;
}

}  // namespace

const Tensor* float_constant(const Graph& graph, ValueId id) {
  const Tensor* value = graph.constant(id);
  return value != nullptr && value->dtype() == DType::Float32 ? value : nullptr;
}

void merge_branches(Graph& graph, ValueId sum, const std::vector<int>& uses) {
  for (size_t side = 0; side < 2; ++side) {
    const ValueId first = graph.nodes[sum].inputs[side];
    const ValueId second = graph.nodes[sum].inputs[1 - side];
    const std::optional<Filter> outer = uses[first] == 1 ? as_filter(graph, first) : std::nullopt;
    if (!outer || (second != outer->input && uses[second] != 1)) continue;
    const std::optional<Filter> inner =
        as_diagonal(graph, second, *outer).or_else([&] { return as_filter(graph, second); });
    const std::optional<Filter> both = inner ? sum_of(*outer, *inner) : std::nullopt;
    if (!both) continue;
    Tensor bias({DType::Float32, {std::ssize(both->bias)}});
    std::ranges::copy(both->bias, bias.elements<float>().begin());
    Node merged{Conv{both->window, both->group},
                {both->input, graph.add_constant(both->weights), graph.add_constant(bias)},
                graph.nodes[first].name};
    graph.nodes[sum] = std::move(merged);
    return;
  }
}

}  // namespace convserve
