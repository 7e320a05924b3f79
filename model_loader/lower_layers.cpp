#include "base/error.h"
#include "model_loader/lowerings.h"

namespace convserve {
namespace {

using enum Binary::Kind;

// Where the weights are constant, what is wrong with them is wrong for every input.
template <class Convolution>
ValueId add_convolution(NodeReader& node, Convolution op) {
  op.window = read_window(node);
  op.group = node.integer("group", 1);
  if (op.group < 1) reject("group must be positive, but is {}", op.group);
  if (const Tensor* weights = node.constant(node.input(1))) {
    Window trial = op.window;
    fit_window_to_weights(weights->shape(), op.group, trial);
  }
  return node.add(std::move(op), {node.input(0), node.input(1), node.optional_input(2)});
}

ValueId lower_conv_transpose(NodeReader& node) {
  const ConvTranspose op{.output_padding = node.integers("output_padding"),
                         .output_shape = node.integers("output_shape")};
  if (std::ranges::any_of(op.output_padding, [](int64_t pad) { return pad < 0; })) {
    reject("output_padding {} is negative", format_shape(op.output_padding));
  }
  return add_convolution(node, op);
}

ValueId lower_gemm(NodeReader& node) {
  node.ignore({"broadcast"});
  const auto scaled = [&](ValueId value, float factor) {
    return factor == 1 ? value : node.add(Binary{Mul}, {value, node.add_scalar(factor)});
  };
  const ValueId a =
      node.flag("transA") ? node.add(Transpose{{1, 0}}, {node.input(0)}) : node.input(0);
  const ValueId product =
      scaled(node.add(MatMul{.transpose_b = node.flag("transB")}, {a, node.input(1)}),
             node.real("alpha", 1));
  const float beta = node.real("beta", 1);
  if (node.optional_input(2) == kAbsent || beta == 0) return product;
  return node.add(Binary{Add}, {product, scaled(node.input(2), beta)});
}

ValueId lower_softmax(NodeReader& node, bool logarithm) {
  const ValueId x = node.input(0);
  if (node.opset() >= 13) return node.add(Softmax{node.integer("axis", -1), logarithm}, {x});
  const ValueId rows = node.add(Flatten{node.integer("axis", 1)}, {x});
  return node.add(Reshape{.allow_zero = true},
                  {node.add(Softmax{1, logarithm}, {rows}), node.add(ShapeOf{}, {x})});
}

ValueId lower_dropout(NodeReader& node) {
  node.ignore({"ratio", "seed", "is_test"});
  const Tensor* training = node.constant(node.optional_input(2));
  if (node.optional_input(2) != kAbsent &&
      (training == nullptr || training->integers() != Index{0})) {
    fail(Code::Unimplemented, "training mode is not supported");
  }
  if (node.output_count() > 1) {
    const DType dtype = node.opset() < 10 ? DType::Float32 : DType::Bool;
    const ValueId kept = node.add_constant(Tensor::from_integers({dtype, {}}, {1}));
    node.add_extra_output(node.add(Expand{}, {kept, node.add(ShapeOf{}, {node.input(0)})}));
  }
  return node.input(0);
}

// Bytes are interpolated as floats, and rounded to the nearest as in ONNX's reference.
ValueId add_resize(NodeReader& node, const Resize& op, std::vector<ValueId> inputs) {
  const DType dtype = node.dtype_of(inputs[0]);
  if (!is_byte(dtype) || op.rule.filter == Resize::Filter::Nearest) return node.add(op, inputs);
  const int32_t low = dtype == DType::Int8 ? INT8_MIN : 0;
  const Quantization whole_numbers{{1}, {0}, 0, low, low + UINT8_MAX};
  inputs[0] = node.add(Dequantize{whole_numbers}, {inputs[0]});
  return node.add(Quantize{whole_numbers, dtype}, {node.add(op, std::move(inputs))});
}

ValueId lower_upsample(NodeReader& node) {
  using enum Resize::Filter;
  const Resize op{{.filter = node.choice<Resize::Filter>(
                       "mode", {{"nearest", Nearest}, {"linear", Linear}, {"bilinear", Linear}}),
                   .coordinates = Resize::Coordinates::Asymmetric,
                   .rounding = Resize::Rounding::Legacy}};
  std::vector<double> scales = node.reals("scales");
  if (node.has("height_scale")) {
    scales = {1, 1, node.real("height_scale", 1), node.real("width_scale", 1)};
  }
  return add_resize(
      node, op,
      {node.input(0), scales.empty() ? node.input(1)
                                     : node.add_constant(Tensor::from_reals(
                                           {DType::Float32, {std::ssize(scales)}}, scales))});
}

ValueId lower_resize(NodeReader& node) {
  if (node.opset() < 11) return lower_upsample(node);
  using enum Resize::Filter;
  using enum Resize::Coordinates;
  using enum Resize::Rounding;
  using enum Resize::AspectRatio;
  // This and the region input apply only to tf_crop_and_resize, which is refused.
  node.ignore({"extrapolation_value"});
  const ResizeRule rule{
      .filter = node.choice<Resize::Filter>(
          "mode", {{"nearest", Nearest}, {"linear", Linear}, {"cubic", Cubic}}),
      .coordinates = node.choice<Resize::Coordinates>("coordinate_transformation_mode",
                                                      {{"half_pixel", HalfPixel},
                                                       {"half_pixel_symmetric", HalfPixelSymmetric},
                                                       {"pytorch_half_pixel", PytorchHalfPixel},
                                                       {"align_corners", AlignCorners},
                                                       {"asymmetric", Asymmetric},
                                                       {"tf_half_pixel_for_nn", TfHalfPixel}}),
      .rounding =
          node.choice<Resize::Rounding>("nearest_mode", {{"round_prefer_floor", PreferFloor},
                                                         {"round_prefer_ceil", PreferCeil},
                                                         {"floor", Floor},
                                                         {"ceil", Ceil}}),
      .cubic_coefficient = node.real("cubic_coeff_a", -0.75F),
      .antialias = node.flag("antialias"),
      .exclude_outside = node.flag("exclude_outside")};
  const Resize op{
      .rule = rule,
      .aspect_ratio = node.choice<Resize::AspectRatio>(
          "keep_aspect_ratio_policy",
          {{"stretch", Stretch}, {"not_larger", NotLarger}, {"not_smaller", NotSmaller}}),
      .chosen_axes = node.integers("axes")};
  return add_resize(node, op, {node.input(0), node.optional_input(2), node.optional_input(3)});
}

}  // namespace

Window read_window(NodeReader& node) {
  Window window{.kernel = node.integers("kernel_shape"),
                .strides = node.integers("strides"),
                .dilations = node.integers("dilations"),
                .auto_pad = node.choice<AutoPad>("auto_pad", {{"NOTSET", AutoPad::Explicit},
                                                              {"VALID", AutoPad::Valid},
                                                              {"SAME_UPPER", AutoPad::SameUpper},
                                                              {"SAME_LOWER", AutoPad::SameLower}})};
  const Shape pads = node.integers("pads");
  if (pads.size() % 2 != 0) reject("pads {} must have two sizes for each axis", format_shape(pads));
  if (window.auto_pad == AutoPad::Explicit) {
    window.pads_before.assign(pads.begin(), pads.begin() + (std::ssize(pads) / 2));
    window.pads_after.assign(pads.begin() + (std::ssize(pads) / 2), pads.end());
  } else if (std::ranges::any_of(pads, [](int64_t pad) { return pad != 0; })) {
    reject("pads and auto_pad cannot both be given");
  }
  window.validate();
  return window;
}

void add_layer_lowerings(Lowerings& table) {
  table["Conv"] = [](NodeReader& node) { return add_convolution(node, Conv{}); };
  table["ConvTranspose"] = lower_conv_transpose;
  table["Gemm"] = lower_gemm;
  table["MatMul"] = [](NodeReader& node) { return node.add(MatMul{}, node.inputs()); };
  table["Softmax"] = std::bind_back(lower_softmax, false);
  table["LogSoftmax"] = std::bind_back(lower_softmax, true);
  table["Dropout"] = lower_dropout;
  table["Upsample"] = lower_upsample;
  table["Resize"] = lower_resize;

  table.limit({"Conv", "ConvTranspose"}, "1 to 3 spatial axes");
  table.limit({"Gemm", "MatMul"}, "Floating point");
  table.limit({"Dropout"}, "Inference only");
  table.limit({"Resize"},
              "No `tf_crop_and_resize`; integers wider than a byte only with `nearest`");
}

}  // namespace convserve
