#include "graph/geometry/output_grid.h"

#include <algorithm>
#include <cmath>

namespace convserve {
namespace {

double real(int64_t length) { return static_cast<double>(length); }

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
  if (id == kAbsent) return std::nullopt;
  const Shape& before = growth.before.nodes[id].type.shape;
  Shape after = growth.after.nodes[id].type.shape;
  const size_t axis = std::ranges::mismatch(before, after).in1 - before.begin();
  if (before.size() != after.size() || axis == before.size()) return std::nullopt;
  const int64_t gain = std::exchange(after[axis], before[axis]) - before[axis];
  if (gain <= 0 || after != before) return std::nullopt;
  return Line{axis,
              simplest_near(real(growth.step) / real(gain), std::max(1.5 / real(gain), 1e-3))};
}

// How far a node's first position starts past its input's, in the image's pixels.
double shift_by(const Op& op, Line input, Line output) {
  const auto overhang = [&](const Window& window) {
    const size_t i = input.axis - 2;
    return input.axis < 2
               ? 0
               : (real(window.extent(i) - window.strides[i]) / 2) - real(window.pads_before[i]);
  };
  return std::visit(
      Overloaded{[&](const Conv& conv) { return overhang(conv.window) * input.scale; },
                 [&](const Pool& pool) { return overhang(pool.window) * input.scale; },
                 [&](const ConvTranspose& conv) { return -overhang(conv.window) * output.scale; },
                 [&](const Pad& pad) { return -real(pad.before[input.axis]) * input.scale; },
                 [&](const Slice& slice) {
                   return slice.steps[input.axis] > 0 ? real(slice.starts[input.axis]) * input.scale
                                                      : 0;
                 },
                 [](const auto& /*other*/) { return 0.0; }},
      op);
}

// An output that covers the image starts where it does, whatever half pixels its strides lean by.
// For any other, the shifts are summed along one path back to the image.
double offset_of(ValueId id, Line line, const Growth& growth) {
  const double covered = real(growth.before.nodes[id].type.shape[line.axis]) * line.scale;
  if (std::abs(real(growth.length) - covered) < line.scale) return 0;
  double offset = 0;
  for (bool goes_on = true; std::exchange(goes_on, false);) {
    const Node& node = growth.before.nodes[id];
    for (const ValueId input : node.inputs) {
      const std::optional<Line> from = line_of(input, growth);
      if (!from || growth.before.constant(input) != nullptr) continue;
      offset += shift_by(node.op, *from, line);
      id = input;
      line = *from;
      goes_on = true;
      break;
    }
  }
  return offset;
}

}  // namespace

std::optional<OutputGrid> grid_of(ValueId value, const Growth& taller, const Growth& wider) {
  const std::optional<Line> rows = line_of(value, taller);
  const std::optional<Line> columns = line_of(value, wider);
  if (!rows || !columns || rows->axis == columns->axis) return std::nullopt;
  return OutputGrid{.row_axis = rows->axis,
                    .column_axis = columns->axis,
                    .mapping = {columns->scale, rows->scale, offset_of(value, *columns, wider),
                                offset_of(value, *rows, taller)}};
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
