#include "graph/ops/movement.h"

#include <algorithm>

#include "base/error.h"

namespace convserve {
namespace {

const Shape& blocked_image(const Arguments& inputs, int64_t block) {
  if (inputs.shape(0).size() != 4 || block < 1) {
    reject("needs 4 axes and a positive blocksize, but got {} and {}",
           format_shape(inputs.shape(0)), block);
  }
  return inputs.shape(0);
}

// Sources move one at a time, and turn or jump only at the input's two ends.
Interval padded_sources(PadMode mode, int64_t length, Interval positions) {
  const Interval inside = positions.clipped(length);
  if (mode == PadMode::Constant || length == 0 || inside == positions) return inside;
  const int64_t period = mode == PadMode::Wrap ? length : std::max<int64_t>(2 * (length - 1), 1);
  Interval read;
  for (const int64_t position : {positions.begin, positions.end - 1}) {
    const int64_t source = padded_source(mode, length, position);
    read = hull(read, {source, source + 1});
  }
  for (const int64_t end : {int64_t{0}, length - 1}) {
    const bool is_passed =
        ceil_divide(positions.begin - end, period) <= floor_divide(positions.end - 1 - end, period);
    if (is_passed && mode != PadMode::Edge) read = hull(read, {end, end + 1});
  }
  return read;
}

}  // namespace

TensorType Concat::resolve(const Arguments& inputs) {
  Shape shape = inputs.shape(0);
  axis = static_cast<int64_t>(normalize_axis(axis, shape.size()));
  int64_t length = 0;
  offsets.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs.require_same_dtype(0, i);
    const Shape& part = inputs.shape(i);
    if (part.size() == shape.size()) shape[axis] = part[axis];
    if (part != shape) {
      reject("cannot join {} and {} on axis {}", format_shape(inputs.shape(0)), format_shape(part),
             axis);
    }
    offsets.push_back(length);
    length = checked_add(length, part[axis]);
  }
  shape[axis] = length;
  return {inputs.dtype(0), shape};
}

Box Concat::footprint(const FootprintQuery& query) const {
  Box box = query.output;
  const int64_t offset = offsets[query.input];
  box[axis] =
      Interval{box[axis].begin - offset, box[axis].end - offset}.clipped(query.input_shape[axis]);
  return box;
}

TensorType Pad::resolve(const Arguments& inputs) {
  Shape shape = inputs.shape(0);
  const Index pads = inputs.value(1).integers();
  Index axes = inputs.integers(3);
  for (int64_t i = 0; !inputs.has(3) && i < std::ssize(shape); ++i) axes.push_back(i);
  if (pads.size() != 2 * axes.size()) {
    reject("pads {} do not match {} axes", format_shape(pads), axes.size());
  }
  axis_mask(axes, shape.size());
  before.assign(shape.size(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t axis = normalize_axis(axes[i], shape.size());
    const auto [least, most] = std::minmax(pads[i], pads[i + axes.size()]);
    const int64_t size = checked_add(checked_add(shape[axis], least), most);
    // ONNX does not say whether cropping comes first. It matters only if the padding would
    // otherwise copy from the part that is cropped.
    const int64_t left = shape[axis] + std::min<int64_t>(least, 0);
    const bool copies_cropped = mode == Mode::Wrap || left <= (mode == Mode::Reflect ? most : 0);
    const bool is_undefined =
        mode != Mode::Constant && most > 0 && (shape[axis] == 0 || (least < 0 && copies_cropped));
    if (size < 0 || is_undefined) {
      reject("pads {} crop too much of {}", format_shape(pads), format_shape(inputs.shape(0)));
    }
    before[axis] = pads[i];
    shape[axis] = size;
  }
  const bool has_value = inputs.has(2) && inputs.value(2).size() > 0;
  value = has_value ? inputs.value(2).reshaped({}).converted(inputs.dtype(0))
                    : Tensor::from_integers({inputs.dtype(0), {}}, {0});
  return {inputs.dtype(0), shape};
}

std::optional<int64_t> Pad::source(size_t axis, int64_t length, int64_t position) const {
  const int64_t found = padded_source(mode, length, position - before[axis]);
  return found >= 0 ? std::optional(found) : std::nullopt;
}

Box Pad::footprint(const FootprintQuery& query) const {
  Box box(before.size());
  for (size_t axis = 0; axis < before.size(); ++axis) {
    const int64_t length = query.input_shape[axis];
    const auto [begin, end] = query.output[axis];
    box[axis] = padded_sources(mode, length, {begin - before[axis], end - before[axis]});
  }
  return box;
}

TensorType Tile::resolve(const Arguments& inputs) {
  Shape shape = inputs.shape(0);
  const Shape repeats = inputs.value(1).integers();
  if (repeats.size() != shape.size()) {
    reject("repeats {} do not match the input {}", format_shape(repeats), format_shape(shape));
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = checked_multiply(shape[axis], repeats[axis]);
  }
  return {inputs.dtype(0), shape};
}

Box Tile::footprint(const FootprintQuery& query) {
  Box box = whole_box(query.input_shape);
  for (size_t axis = 0; axis < box.size(); ++axis) {
    const int64_t first = query.output[axis].begin % query.input_shape[axis];
    const int64_t end = first + query.output[axis].size();
    if (end <= query.input_shape[axis]) box[axis] = {first, end};
  }
  return box;
}

TensorType DepthToSpace::resolve(const Arguments& inputs) const {
  const Shape& input = blocked_image(inputs, block);
  const int64_t cells = checked_multiply(block, block);
  if (input[1] % cells != 0) reject("{} channels do not divide by {}", input[1], cells);
  return {inputs.dtype(0),
          {input[0], input[1] / cells, checked_multiply(input[2], block),
           checked_multiply(input[3], block)}};
}

Box DepthToSpace::footprint(const FootprintQuery& query) const {
  Box box = query.output;
  box[1] = {0, query.input_shape[1]};
  for (size_t axis = 2; axis < 4; ++axis) {
    box[axis] = {box[axis].begin / block, ceil_divide(box[axis].end, block)};
  }
  return box;
}

TensorType SpaceToDepth::resolve(const Arguments& inputs) const {
  const Shape& input = blocked_image(inputs, block);
  if (input[2] % block != 0 || input[3] % block != 0) {
    reject("the height and width of {} do not divide by {}", format_shape(input), block);
  }
  return {inputs.dtype(0),
          {input[0], checked_multiply(input[1], checked_multiply(block, block)), input[2] / block,
           input[3] / block}};
}

Box SpaceToDepth::footprint(const FootprintQuery& query) const {
  Box box = query.output;
  box[1] = {0, query.input_shape[1]};
  for (size_t axis = 2; axis < 4; ++axis) {
    box[axis] = {box[axis].begin * block, box[axis].end * block};
  }
  return box;
}

TensorType Gather::resolve(const Arguments& inputs) {
  if (is_floating(inputs.dtype(1))) reject("the indices must be integers");
  Shape shape = inputs.shape(0);
  axis = static_cast<int64_t>(normalize_axis(axis, shape.size()));
  shape.insert_range(shape.erase(shape.begin() + axis), inputs.shape(1));
  return {inputs.dtype(0), shape};
}

Box Gather::footprint(const FootprintQuery& query) const {
  const auto indices = query.output.begin() + axis;
  if (query.input == 1) return {indices, indices + std::ssize(query.input_shape)};
  Box box(query.output.begin(), indices);
  box.push_back({0, query.input_shape[axis]});
  box.insert(box.end(), query.output.end() - (std::ssize(query.input_shape) - axis - 1),
             query.output.end());
  return box;
}

}  // namespace convserve
