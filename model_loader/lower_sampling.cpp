#include "base/error.h"
#include "model_loader/expression.h"
#include "model_loader/lowerings.h"

// Operators that read an image at places that the model computes.
namespace convserve {
namespace {

ValueId lower_grid_sample(NodeReader& node) {
  using enum SampleRule::Filter;
  using enum SampleRule::Outside;
  const SampleRule rule{
      node.choice<SampleRule::Filter>("mode", {{"linear", Linear},
                                               {"bilinear", Linear},
                                               {"nearest", Nearest},
                                               {"cubic", Cubic},
                                               {"bicubic", Cubic}}),
      node.choice<SampleRule::Outside>(
          "padding_mode", {{"zeros", Zeros}, {"border", Border}, {"reflection", Reflection}}),
      node.flag("align_corners") ? SampleRule::Scale::Centres : SampleRule::Scale::Edges};
  return node.add(GridSample{rule}, {node.input(0), node.input(1)});
}

// A GridSample lays each pixel's taps side by side, and an ordinary Conv sums them.
ValueId lower_deform_conv(NodeReader& node) {
  Window window = read_window(node);
  if (std::max({window.kernel.size(), window.strides.size(), window.pads_before.size()}) > 2) {
    fail(Code::Unimplemented, "only 2 spatial axes are supported");
  }
  const Expression x = Expression::input(node, 0);
  const Expression weights = Expression::input(node, 1);
  const Expression kernel =
      window.kernel.empty() ? weights.shape(2) : Expression::integers(node, window.kernel);
  if (window.kernel.empty()) window.kernel = {1, 1};
  window.complete(2);
  const int64_t groups = node.integer("group", 1);
  const int64_t offset_groups = node.integer("offset_group", 1);
  if (std::min(groups, offset_groups) < 1) reject("group and offset_group must be positive");

  const Expression reach = (kernel - 1) * Expression::integers(node, window.dilations) + 1;
  const Expression sides = (x.shape(2) + Expression::integers(node, window.pads_before) +
                            Expression::integers(node, window.pads_after) - reach) /
                               Expression::integers(node, window.strides) +
                           1;
  // Each position on an axis as a pair of coordinates, of which the column's comes first.
  const auto along = [&](const Expression& sizes, int64_t axis, int64_t step, int64_t start) {
    const Expression places = sizes.sliced(0, axis, axis + 1).counting() * step + start;
    return (places.unsqueezed({1}) * Expression::integers(node, {axis, 1 - axis})).cast(x.dtype());
  };
  const auto tap_places = [&](int64_t axis) {
    return along(kernel, axis, window.dilations[axis], -window.pads_before[axis]);
  };
  const auto pixel_places = [&](int64_t axis) {
    return along(sides, axis, window.strides[axis], 0);
  };
  const Expression images = x.size(0) * offset_groups;
  const Expression pixels = sides.product();
  const Expression taps = kernel.product();
  const Expression offsets = Expression::input(node, 2)
                                 .reshaped({images, taps, 2, sides})
                                 .transposed({0, 3, 4, 1, 2})
                                 .apply(Slice{}, {-1, INT64_MIN, -1, -1});
  const Expression columns = pixel_places(1).unsqueezed({1}) +
                             (tap_places(0).unsqueezed({1}) + tap_places(1)).reshaped({taps, 2});
  const Expression grid =
      (offsets + columns + pixel_places(0).unsqueezed({1, 2})).reshaped({images, pixels, taps, 2});

  Expression samples = x.reshaped({images, x.size(1) / offset_groups, x.shape(2)})
                           .apply(GridSample{{.scale = SampleRule::Scale::Elements}}, {grid});
  if (node.optional_input(4) != kAbsent) {
    samples =
        samples *
        Expression::input(node, 4).reshaped({images, 1, taps, pixels}).transposed({0, 1, 3, 2});
  }
  const Expression sums(
      node, node.add(Conv{.group = groups}, {samples.reshaped({x.shape(0, 2), pixels, taps}).id(),
                                             weights.reshaped({weights.shape(0, 2), 1, taps}).id(),
                                             node.optional_input(3)}));
  return sums.reshaped({sums.shape(0, 2), sides}).id();
}

ValueId add_region_pooling(NodeReader& node, Op op, int64_t rows, int64_t columns) {
  if (std::min(rows, columns) < 1) reject("it needs at least one bin on each axis");
  std::vector<ValueId> inputs = node.inputs();
  inputs[0] = Expression::input(node, 0).transposed({0, 2, 3, 1}).id();
  return node.add(std::move(op), std::move(inputs));
}

ValueId lower_roi_align(NodeReader& node) {
  const RoiAlign op{
      .rows = node.integer("output_height", 1),
      .columns = node.integer("output_width", 1),
      .scale = node.real("spatial_scale", 1),
      .samples = node.integer("sampling_ratio", 0),
      .is_half_pixel = node.opset() >= 16 &&
                       node.choice<bool>("coordinate_transformation_mode",
                                         {{"half_pixel", true}, {"output_half_pixel", false}}),
      .takes_max = node.choice<bool>("mode", {{"avg", false}, {"max", true}})};
  return add_region_pooling(node, op, op.rows, op.columns);
}

ValueId lower_max_roi_pool(NodeReader& node) {
  const Shape bins = node.integers("pooled_shape");
  if (bins.size() != 2) reject("pooled_shape must have two sizes");
  return add_region_pooling(node, MaxRoiPool{{}, bins[0], bins[1], node.real("spatial_scale", 1)},
                            bins[0], bins[1]);
}

}  // namespace

void add_sampling_lowerings(Lowerings& table) {
  table["GridSample"] = lower_grid_sample;
  table["DeformConv"] = lower_deform_conv;
  table["RoiAlign"] = lower_roi_align;
  table["MaxRoiPool"] = lower_max_roi_pool;

  table.limit({"GridSample"}, "1 to 3 spatial axes. A split run holds the sampled image whole");
  table.limit({"DeformConv"}, "2 spatial axes. A split run holds the sampled image whole");
  table.limit({"RoiAlign", "MaxRoiPool"}, "In the tail. The boxes may read 2^34 elements in all");
}

}  // namespace convserve
