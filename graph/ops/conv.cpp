#include "graph/ops/conv.h"

#include "base/error.h"

namespace convserve {
namespace {

void check_filters(const Arguments& inputs, int64_t group, Window& window) {
  inputs.require_floating(0);
  inputs.require_same_dtype(0, 1);
  inputs.require_rank_at_least(0, 3);
  if (inputs.shape(1).size() != inputs.shape(0).size()) {
    reject("the input {} does not match the weights {}", format_shape(inputs.shape(0)),
           format_shape(inputs.shape(1)));
  }
  fit_window_to_weights(inputs.shape(1), group, window);
}

TensorType output_type(const Arguments& inputs, int64_t channels, int64_t filters, Shape sizes) {
  if (inputs.shape(0)[1] != channels) {
    reject("expected {} input channels, but got {}", channels, format_shape(inputs.shape(0)));
  }
  if (inputs.has(2)) {
    inputs.require_same_dtype(0, 2);
    inputs.require_shape(2, {filters}, "bias");
  }
  sizes.insert(sizes.begin(), {inputs.shape(0)[0], filters});
  return {inputs.dtype(0), sizes};
}

Box operand_footprint(const FootprintQuery& query) {
  return query.input < kFirstEpilogueInput ? whole_box(query.input_shape)
                                           : broadcast_footprint(query);
}

}  // namespace

void fit_window_to_weights(const Shape& weights, int64_t group, Window& window) {
  if (weights.size() < 3 || element_count(weights) == 0) {
    reject("the weights {} are not a set of filters", format_shape(weights));
  }
  if (group < 1 || weights[0] % group != 0) {
    reject("group {} does not divide the weights {}", group, format_shape(weights));
  }
  const Shape kernel(weights.begin() + 2, weights.end());
  if (!window.kernel.empty() && window.kernel != kernel) {
    reject("kernel_shape {} does not match the weights {}", format_shape(window.kernel),
           format_shape(weights));
  }
  window.kernel = kernel;
  window.complete(kernel.size());
}

TensorType Conv::resolve(const Arguments& inputs) {
  check_filters(inputs, group, window);
  const Shape& weights = inputs.shape(1);
  return output_type(inputs, weights[1] * group, weights[0],
                     window.slide_over(inputs.shape(0), /*ceil_mode=*/false));
}

Box Conv::footprint(const FootprintQuery& query) const {
  if (query.input != 0) return operand_footprint(query);
  Box box = window.footprint(query.output, query.input_shape);
  const int64_t inputs = query.input_shape[1] / group;
  const int64_t outputs = query.output_shape[1] / group;
  box[1] = {query.output[1].begin / outputs * inputs,
            ceil_divide(query.output[1].end, outputs) * inputs};
  return box;
}

Shift Conv::shift(const ShiftQuery& query) const {
  if (query.input >= kFirstEpilogueInput || (query.input == 0 && query.input_axis == 0)) return 0;
  if (query.input != 0 || query.input_axis == 1) return std::nullopt;
  return window.shift(query.input_axis - 2);
}

std::string_view Conv::class_for(int64_t input_channels) const {
  if (group == 1) return "dense";
  return group == input_channels ? "depthwise" : "grouped";
}

TensorType ConvTranspose::resolve(const Arguments& inputs) {
  check_filters(inputs, group, window);
  const Shape& input = inputs.shape(0);
  const size_t rank = window.rank();
  if (output_padding.empty()) output_padding.assign(rank, 0);
  if (output_shape.size() == input.size()) {
    output_shape.erase(output_shape.begin(), output_shape.begin() + 2);
  }
  if (output_padding.size() != rank || (!output_shape.empty() && output_shape.size() != rank)) {
    reject("output_padding and output_shape need one size for each of {} spatial axes", rank);
  }

  const bool same = window.auto_pad == AutoPad::SameUpper || window.auto_pad == AutoPad::SameLower;
  Shape sizes;
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t length = input[axis + 2];
    const int64_t spread = checked_multiply(length - 1, window.strides[axis]) + window.extent(axis);
    const int64_t uncropped = checked_add(spread, output_padding[axis]);
    int64_t size = uncropped - window.pads_before[axis] - window.pads_after[axis];
    if (same || !output_shape.empty()) {
      size = output_shape.empty() ? length * window.strides[axis] : output_shape[axis];
      // An output longer than the filters reach is extended at its end.
      window.split_padding(axis, std::max<int64_t>(uncropped - checked_add(size, 0), 0));
    }
    if (size < 1 || length < 1) {
      reject("the input {} leaves no output on axis {}", format_shape(input), axis + 2);
    }
    window.pads_after[axis] = spread - window.pads_before[axis] - size;
    sizes.push_back(size);
  }
  window.auto_pad = AutoPad::Explicit;
  output_padding.clear();
  output_shape.clear();
  return output_type(inputs, inputs.shape(1)[0], inputs.shape(1)[1] * group, sizes);
}

Box ConvTranspose::footprint(const FootprintQuery& query) const {
  if (query.input != 0) return operand_footprint(query);
  Box box = query.output;
  box[1] = {0, query.input_shape[1]};
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const auto [begin, end] = query.output[axis + 2];
    const int64_t pad = window.pads_before[axis];
    const int64_t stride = window.strides[axis];
    box[axis + 2] = Interval{ceil_divide(begin + pad - window.extent(axis) + 1, stride),
                             floor_divide(end - 1 + pad, stride) + 1}
                        .clipped(query.input_shape[axis + 2]);
  }
  return box;
}

Shift ConvTranspose::shift(const ShiftQuery& query) const {
  if (query.input >= kFirstEpilogueInput || (query.input == 0 && query.input_axis == 0)) return 0;
  if (query.input != 0 || query.input_axis == 1) return std::nullopt;
  const size_t axis = query.input_axis - 2;
  return -window.shift(axis) / static_cast<double>(window.strides[axis]);
}

}  // namespace convserve
