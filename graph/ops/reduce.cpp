#include "graph/ops/reduce.h"

#include <array>

#include "base/error.h"

namespace convserve {
namespace {

// The output's box, widened to the whole of the axes in `axes`.
Box widened(const FootprintQuery& query, Interval axes) {
  Box box = query.output;
  for (int64_t axis = axes.begin; axis < axes.end; ++axis) box[axis] = {0, query.input_shape[axis]};
  return box;
}

}  // namespace

std::string_view Reduce::name() const {
  if (default_axes == DefaultAxes::Spatial) {
    return kind == Kind::Mean ? "GlobalAveragePool" : "GlobalMaxPool";
  }
  constexpr std::array kNames = {"ReduceSum",  "ReduceMean", "ReduceMax", "ReduceMin",
                                 "ReduceProd", "ReduceL2",   "ArgMax",    "ArgMin"};
  return kNames[std::to_underlying(kind)];
}

DType Reduce::index_dtype() const {
  if (mask_classes == 0) return DType::Int64;
  return mask_classes <= UINT8_MAX ? DType::UInt8 : DType::UInt16;
}

std::optional<int> Reduce::nan_mark() const {
  if (mask_classes == 0) return std::nullopt;
  return index_dtype() == DType::UInt8 ? UINT8_MAX : UINT16_MAX;
}

TensorType Reduce::resolve(const Arguments& inputs) {
  const Shape& input = inputs.shape(0);
  const std::vector<int64_t> axes = inputs.integers(1);
  reduced = axis_mask(axes, input.size());
  if (axes.empty() && default_axes != DefaultAxes::None) {
    const size_t first = default_axes == DefaultAxes::Spatial ? 2 : 0;
    for (size_t axis = first; axis < input.size(); ++axis) reduced[axis] = true;
  }
  const bool gives_index = kind == Kind::ArgMax || kind == Kind::ArgMin;
  Shape shape;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (gives_index && reduced[axis] && input[axis] == 0) reject("axis {} is empty", axis);
    if (mask_classes > 0 && reduced[axis] && input[axis] > mask_classes) {
      reject("it has {} classes at this size, and {} at others", input[axis], mask_classes);
    }
    if (!reduced[axis] || keep_dims) shape.push_back(reduced[axis] ? 1 : input[axis]);
  }
  return {gives_index ? index_dtype() : inputs.dtype(0), shape};
}

Box Reduce::footprint(const FootprintQuery& query) const {
  Box box = whole_box(query.input_shape);
  size_t output_axis = 0;
  for (size_t axis = 0; axis < box.size(); ++axis) {
    if (!reduced[axis]) box[axis] = query.output[output_axis];
    if (!reduced[axis] || keep_dims) ++output_axis;
  }
  return box;
}

TensorType InstanceNorm::resolve(const Arguments& inputs) {
  inputs.require_floating(0);
  inputs.require_rank_at_least(0, 3);
  inputs.require_shape(1, {inputs.shape(0)[1]}, "scale");
  inputs.require_shape(2, {inputs.shape(0)[1]}, "bias");
  return inputs.type(0);
}

Box InstanceNorm::footprint(const FootprintQuery& query) {
  return query.input == 0 ? widened(query, {2, std::ssize(query.output)}) : Box{query.output[1]};
}

TensorType LayerNorm::resolve(const Arguments& inputs) {
  inputs.require_floating(0);
  const Shape& input = inputs.shape(0);
  axis = static_cast<int64_t>(normalize_axis(axis, input.size()));
  for (size_t i = 1; i < 3; ++i) {
    if ((i == 1 || inputs.has(i)) && broadcast_shapes(input, inputs.shape(i)) != input) {
      reject("{} is larger than the input {}", format_shape(inputs.shape(i)), format_shape(input));
    }
  }
  return inputs.type(0);
}

Box LayerNorm::footprint(const FootprintQuery& query) const {
  return query.input == 0 ? widened(query, {axis, std::ssize(query.output)})
                          : broadcast_footprint(query);
}

TensorType Softmax::resolve(const Arguments& inputs) {
  inputs.require_floating(0);
  axis = static_cast<int64_t>(normalize_axis(axis, inputs.shape(0).size()));
  return inputs.type(0);
}

Box Softmax::footprint(const FootprintQuery& query) const {
  return widened(query, {axis, axis + 1});
}

}  // namespace convserve
