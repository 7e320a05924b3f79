#include "server/size_rules.h"

#include <algorithm>

#include "backends/reference/reference.h"
#include "graph/error.h"
#include "graph/signature.h"

namespace convserve {
namespace {

double real(int64_t length) { return static_cast<double>(length); }

// The one axis on which two shapes differ.
std::optional<size_t> axis_that_grew(const Shape& before, const Shape& after) {
  if (before.size() != after.size()) return std::nullopt;
  const size_t axis = std::ranges::mismatch(before, after).in1 - before.begin();
  if (axis == before.size() || after[axis] < before[axis]) return std::nullopt;
  Shape rest = after;
  rest[axis] = before[axis];
  return rest == before ? std::optional(axis) : std::nullopt;
}

// For a model that takes one size only.
std::optional<OutputGrid> stretched(const Shape& shape, ImageSize image, const ImageAxes& axes) {
  const bool is_plane = shape.size() == 3 && ImageSize{shape[1], shape[2]} == image;
  if (shape.size() != 4 && !is_plane) return std::nullopt;
  const size_t row = is_plane ? 1 : axes.row;
  const ImageSize size{shape[row], shape[row + 1]};
  if (size.height < 2 || size.width < 2) return std::nullopt;
  return OutputGrid{row,
                    row + 1,
                    size,
                    {real(image.width) / real(size.width), real(image.height) / real(size.height)}};
}

}  // namespace

ImageSize rounded_up(ImageSize size, int64_t multiple) {
  return {ceil_divide(size.height, multiple) * multiple,
          ceil_divide(size.width, multiple) * multiple};
}

ImageSize SizeRules::size() const {
  const Shape& shape = inputs_[images_[0].input].type.shape;
  return {shape[images_[0].row], shape[images_[0].column]};
}

std::vector<BoundInput> SizeRules::inputs_at(ImageSize size) const {
  std::vector<BoundInput> inputs = inputs_;
  for (const ImageAxes& image : images_) {
    inputs[image.input].type.shape[image.row] = size.height;
    inputs[image.input].type.shape[image.column] = size.width;
    inputs[image.input].value.reset();
  }
  return inputs;
}

std::optional<std::vector<Shape>> SizeRules::output_shapes(ImageSize size) const {
  try {
    const Graph graph = specialize(graph_, inputs_at(size), reference::evaluate);
    std::vector<Shape> shapes;
    shapes.reserve(graph.outputs.size());
    for (const Port& output : graph.outputs) shapes.push_back(graph.nodes[output.value].type.shape);
    return shapes;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<int64_t> SizeRules::multiple() const {
  constexpr std::array<int64_t, 26> kStrides = {2,  3,   4,   5,   6,   7,   8,   12,  14,
                                                16, 24,  27,  28,  32,  48,  56,  64,  81,
                                                96, 112, 128, 192, 224, 256, 512, 1024};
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

// Growth gives the scale. What is missing at a size that every stride divides is a border that
// unpadded convolutions took, half from each side.
std::vector<std::optional<OutputGrid>> SizeRules::grids(ImageSize size) const {
  const std::vector<Shape> shapes = output_shapes(size).value_or(std::vector<Shape>{});
  std::vector<std::optional<OutputGrid>> grids;
  grids.reserve(shapes.size());
  for (const Shape& shape : shapes) grids.push_back(stretched(shape, size, images_[0]));
  grids.resize(graph_.outputs.size());

  for (const int64_t step : {1024, 2 * 3 * 5 * 7 * 96}) {
    const auto aligned = output_shapes(rounded_up(size, step));
    const ImageSize base = aligned ? rounded_up(size, step) : size;
    const auto taller = output_shapes({base.height + step, base.width});
    const auto wider = output_shapes({base.height, base.width + step});
    if (!taller || !wider) continue;
    for (size_t i = 0; i < shapes.size(); ++i) {
      const Shape& shape = aligned ? (*aligned)[i] : shapes[i];
      const std::optional<size_t> row = axis_that_grew(shape, (*taller)[i]);
      const std::optional<size_t> column = axis_that_grew(shape, (*wider)[i]);
      if (row || column) grids[i].reset();
      if (!row || !column || row == column || shapes[i].size() != shape.size()) continue;
      const double down = real(step) / real((*taller)[i][*row] - shape[*row]);
      const double across = real(step) / real((*wider)[i][*column] - shape[*column]);
      grids[i] = {*row,
                  *column,
                  {shapes[i][*row], shapes[i][*column]},
                  {across, down, (real(base.width) - (real(shape[*column]) * across)) / 2,
                   (real(base.height) - (real(shape[*row]) * down)) / 2}};
    }
    break;
  }
  return grids;
}

Box SizeRules::footprint(const Excerpt& excerpt) const {
  Graph graph = graph_;
  apply_excerpt(graph, excerpt);
  graph = specialize(std::move(graph), inputs_, reference::evaluate);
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

std::string SizeRules::advice() const {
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
