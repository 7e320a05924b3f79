#include "graph/geometry/image_geometry.h"

#include <algorithm>

#include "base/error.h"
#include "graph/signature.h"

namespace convserve {

ImageSize ImageGeometry::size() const {
  const Shape& shape = inputs_[images_[0].input].type.shape;
  return {shape[images_[0].row], shape[images_[0].column]};
}

std::vector<BoundInput> ImageGeometry::inputs_at(ImageSize size) const {
  std::vector<BoundInput> inputs = inputs_;
  for (const ImageAxes& image : images_) {
    inputs[image.input].type.shape[image.row] = size.height;
    inputs[image.input].type.shape[image.column] = size.width;
    inputs[image.input].value.reset();
  }
  return inputs;
}

std::optional<Graph> ImageGeometry::resolved(ImageSize size) const {
  try {
    Graph graph = graph_;
    resolve_nodes(graph, inputs_at(size), evaluate_, /*goes_on=*/false);
    return graph;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<int64_t> ImageGeometry::multiple() const {
  std::vector<ImageSize> failed = {size()};
  for (const int64_t stride : kStrides) {
    const ImageSize larger = rounded_up(size(), stride);
    if (std::ranges::contains(failed, larger)) continue;
    // The second size tells a stride from a lucky hit, and from a head that takes one size only.
    if (!runs(larger)) {
      failed.push_back(larger);
    } else if (runs({larger.height + stride, larger.width + stride})) {
      return stride;
    }
  }
  return std::nullopt;
}

std::vector<std::optional<OutputGrid>> ImageGeometry::grids(ImageSize size,
                                                            bool is_only_size) const {
  std::vector<std::optional<OutputGrid>> grids(graph_.outputs.size());
  const std::optional<Graph> actual = resolved(size);
  if (!actual) return grids;
  const auto shape_of = [&](size_t i) { return actual->nodes[graph_.outputs[i].value].type.shape; };
  for (size_t i = 0; is_only_size && i < grids.size(); ++i)
    grids[i] = stretched_grid(shape_of(i), size, images_[0]);

  // A long step measures a scale well, and the usual strides divide these.
  for (const int64_t step : {15 * 1024, 7 * 81 * 64, 1024}) {
    const ImageSize base = runs(rounded_up(size, step)) ? rounded_up(size, step) : size;
    const SizeTrials trials(graph_, inputs_at(base), images_, evaluate_, step);
    if (!trials.runs(SizeTrials::kTaller) || !trials.runs(SizeTrials::kWider)) continue;
    for (size_t i = 0; i < grids.size(); ++i) {
      const ValueId value = graph_.outputs[i].value;
      std::optional<OutputGrid> grid = grid_of(value, trials, base, step);
      if (!grid || shape_of(i).size() != trials.shape(value).size()) continue;
      grid->size = {shape_of(i)[grid->row_axis], shape_of(i)[grid->column_axis]};
      grids[i] = grid;
    }
    break;
  }
  return grids;
}

Graph ImageGeometry::specialized(const Excerpt& excerpt) const {
  Graph graph = graph_;
  apply_excerpt(graph, excerpt);
  return specialize(std::move(graph), inputs_, evaluate_);
}

Box ImageGeometry::footprint(const Graph& graph) const {
  Box read(2);
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Box all = whole_box(graph.nodes[graph.outputs[i].value].type.shape);
    const std::vector<std::optional<Box>> boxes = input_footprints(graph, i, all);
    for (const ImageAxes& image : images_) {
      if (const std::optional<Box>& box = boxes[image.input]) {
        read = {hull(read[0], (*box)[image.row]), hull(read[1], (*box)[image.column])};
      }
    }
  }
  return is_empty(read) ? whole_box({1, 1}) : read;
}

std::string ImageGeometry::advice() const {
  const std::optional<int64_t> stride = runs(size()) ? std::nullopt : multiple();
  if (!stride) return "";
  const auto shape_at = [&](ImageSize other) {
    return format_shape(inputs_at(other)[images_[0].input].type.shape);
  };
  const ImageSize smaller{size().height / *stride * *stride, size().width / *stride * *stride};
  const std::string larger = shape_at(rounded_up(size(), *stride));
  return text(
      "The height and width must be multiples of {}, so the nearest {}; an encoded image is padded "
      "by itself",
      *stride,
      smaller.height > 0 && smaller.width > 0 && runs(smaller)
          ? text("shapes that work are {} and {}", shape_at(smaller), larger)
          : "shape that works is " + larger);
}

}  // namespace convserve
