#include "graph/rewrites/excerpt.h"

#include <algorithm>

namespace convserve {
namespace {

ValueId add_integers(Graph& graph, const Index& values) {
  return graph.add_constant(Tensor::from_integers({DType::Int64, {std::ssize(values)}}, values));
}

ValueId padded(Graph& graph, ValueId x, Pad::Mode mode, const Index& pads) {
  if (std::ranges::all_of(pads, [](int64_t pad) { return pad == 0; })) return x;
  return graph.add(Pad{mode}, {x, add_integers(graph, pads)}, graph.nodes[x].name);
}

ValueId sliced(Graph& graph, ValueId x, const std::map<size_t, Interval>& parts) {
  if (parts.empty()) return x;
  Index starts;
  Index ends;
  Index axes;
  for (const auto& [axis, part] : parts) {
    starts.push_back(part.begin);
    ends.push_back(part.end);
    axes.push_back(static_cast<int64_t>(axis));
  }
  return graph.add(
      Slice{},
      {x, add_integers(graph, starts), add_integers(graph, ends), add_integers(graph, axes)},
      graph.nodes[x].name);
}

// A tensor of one row is no band, so a split run would compute all that it is cut from. It is
// therefore cut from two.
ValueId cropped(Graph& graph, ValueId x, std::map<size_t, Interval> parts, bool is_region) {
  std::map<size_t, Interval> then;
  for (auto& [axis, part] : parts) {
    if (part.size() != 1 || !is_region) continue;
    const int64_t before = std::min<int64_t>(part.begin, 1);
    then[axis] = {before, before + 1};
    part = {part.begin - before, part.begin - before + 2};
  }
  return sliced(graph, sliced(graph, x, parts), then);
}

}  // namespace

bool Block::operator==(const Block& other) const {
  return output == other.output && is_partial == other.is_partial && part == other.part &&
         std::ranges::equal(statistics, other.statistics, {}, &Tensor::bytes, &Tensor::bytes);
}

void apply_excerpt(Graph& graph, const Excerpt& excerpt) {
  for (ValueId id = graph.nodes.size(); id-- > 0 && !excerpt.inputs.empty();) {
    const auto* input = graph.op<Input>(id);
    if (input == nullptr) continue;
    const Excerpt::Margins& margins = excerpt.inputs[input->index];
    ValueId value = graph.add(*input, {}, graph.nodes[id].name);
    value = padded(graph, value, Pad::Mode::Constant, margins.left_out);
    value = padded(graph, value, Pad::Mode::Reflect, margins.reflected);
    graph.nodes[id] = {Identity{}, {value}};
  }
  for (size_t i = 0; i < excerpt.outputs.size(); ++i) {
    ValueId& value = graph.outputs[i].value;
    value = cropped(graph, value, excerpt.outputs[i], excerpt.is_region);
  }
  for (const auto& [output, mask] : excerpt.masks) mask_output(graph, output, mask);
  graph.tidy();
}

}  // namespace convserve
