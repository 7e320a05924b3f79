#include "graph/geometry/output_grid.h"

#include <algorithm>
#include <cmath>
#include <expected>

namespace convserve {
namespace {

double real(int64_t length) { return static_cast<double>(length); }

// The trial in which one side of the image grew.
struct Growth {
  const SizeTrials& trials;
  size_t trial;
  // The side's length before, and what was added to it.
  int64_t length;
  int64_t step;
};

// How a value lies along the side that grew.
struct Line {
  size_t axis = 0;
  // The image's pixels for each position.
  double scale = 1;
};

// Strides round sizes down, so a measured scale is only near the simple fraction that it stands
// for.
double simplest_near(double measured, double tolerance) {
  constexpr int kLargestDenominator = 64;
  for (int denominator = 1; denominator <= kLargestDenominator; ++denominator) {
    const double fraction = std::round(measured * denominator) / denominator;
    if (std::abs(fraction - measured) <= tolerance * measured) return fraction;
  }
  return measured;
}

std::optional<Line> line_of(ValueId id, const Growth& growth) {
  if (id == kAbsent || growth.trials.failure(id)) return std::nullopt;
  const Shape& before = growth.trials.shape(id);
  Shape after = growth.trials.shape(id, growth.trial);
  const size_t axis = std::ranges::mismatch(before, after).in1 - before.begin();
  if (before.size() != after.size() || axis == before.size()) return std::nullopt;
  const int64_t gain = std::exchange(after[axis], before[axis]) - before[axis];
  if (gain <= 0 || after != before) return std::nullopt;
  return Line{axis,
              simplest_near(real(growth.step) / real(gain), std::max(1.5 / real(gain), 1e-3))};
}

// Where a value starts, in the image's pixels, or else the node past which that is not known.
using Offset = std::expected<double, ValueId>;

// By the first of its inputs whose own place is known.
Offset offset_of_node(ValueId id, const std::vector<Offset>& offsets, const Growth& growth) {
  const Graph& graph = growth.trials.graph();
  const Node& node = graph.nodes[id];
  if (is_any_of<Input>(node.op)) return 0;
  ValueId culprit = id;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    const std::optional<Line> line = line_of(input, growth);
    if (!line || graph.constant(input) != nullptr) continue;
    const Shift shifted =
        shift(node.op, {i, line->axis, growth.trials.shape(input), node.type.shape});
    if (shifted && offsets[input]) return *offsets[input] + (*shifted * line->scale);
    if (shifted) culprit = offsets[input].error();
  }
  return std::unexpected(culprit);
}

// An output that covers the image starts where it does, whatever half pixels its strides lean by.
// For any other, the operators' shifts are summed along a path from the image.
Offset offset_of(ValueId output, Line line, const Growth& growth) {
  const double covered = real(growth.trials.shape(output)[line.axis]) * line.scale;
  if (std::abs(real(growth.length) - covered) < line.scale) return 0;
  std::vector<Offset> offsets;
  for (ValueId id = 0; id <= output; ++id) {
    offsets.push_back(line_of(id, growth) ? offset_of_node(id, offsets, growth)
                                          : std::unexpected(id));
  }
  return offsets.back();
}

}  // namespace

std::optional<OutputGrid> grid_of(ValueId value, const SizeTrials& trials, ImageSize image,
                                  int64_t step) {
  const Growth taller{trials, SizeTrials::kTaller, image.height, step};
  const Growth wider{trials, SizeTrials::kWider, image.width, step};
  const std::optional<Line> rows = line_of(value, taller);
  const std::optional<Line> columns = line_of(value, wider);
  if (!rows || !columns || rows->axis == columns->axis) return std::nullopt;
  const Offset left = offset_of(value, *columns, wider);
  const Offset top = offset_of(value, *rows, taller);
  OutputGrid grid{.row_axis = rows->axis,
                  .column_axis = columns->axis,
                  .mapping = {columns->scale, rows->scale, left.value_or(0), top.value_or(0)}};
  if (!left || !top)
    grid.unplaced_by = trials.graph().nodes[(left ? top : left).error()].description();
  return grid;
}

std::optional<OutputGrid> stretched_grid(const Shape& shape, ImageSize image,
                                         const ImageAxes& axes) {
  const bool is_plane = shape.size() == 3 && ImageSize{shape[1], shape[2]} == image;
  if (shape.size() != 4 && !is_plane) return std::nullopt;
  const size_t row = is_plane ? 1 : axes.row;
  const ImageSize size{shape[row], shape[row + 1]};
  if (size.height < 2 || size.width < 2) return std::nullopt;
  const ImageMapping mapping{real(image.width) / real(size.width),
                             real(image.height) / real(size.height)};
  if (std::abs(std::log(mapping.scale_x / mapping.scale_y)) > 0.05) return std::nullopt;
  return OutputGrid{row, row + 1, size, mapping};
}

}  // namespace convserve
