#include "tests/support/operator_cases.h"

#include <random>

#include "base/text.h"
#include "tests/support/quantized_models.h"

namespace convserve::test {
namespace {

class Table {
 public:
  // The input is x and the output y.
  Table& add(std::string name, std::string nodes, const Tensor& x, NamedTensors weights = {}) {
    cases.push_back({std::move(name), {std::move(nodes), {{"x", x}}, std::move(weights)}});
    return *this;
  }
  Table& opset(int version) {
    cases.back().model.opset = version;
    return *this;
  }
  Table& input(const std::string& name, const Tensor& value) {
    cases.back().model.inputs.emplace_back(name, value);
    return *this;
  }
  Table& output(const std::string& name) {
    cases.back().model.outputs.emplace_back(name, DType::Float32);
    return *this;
  }
  Table& gives(const Tensor& value) {
    cases.back().expected = value;
    cases.back().model.outputs[0].second = value.dtype();
    return *this;
  }
  Table& gives(const Shape& shape, const std::vector<double>& values) {
    return gives(floats(shape, values));
  }

  std::vector<OperatorCase> cases;
};

// clang-format off
void add_convolutions(Table& t) {
  const NamedTensors one_ten = {{"w", floats({1, 1, 1, 2}, {1, 10})}};
  t.add("conv_dilated_same_upper", R"(y = Conv<dilations=[1,3], auto_pad="SAME_UPPER">(x, w))", counting({1, 1, 1, 6}), one_ten)
      .gives({1, 1, 1, 6}, {30, 41, 52, 63, 4, 5});
  t.add("conv_dilated_same_lower", R"(y = Conv<dilations=[1,3], auto_pad="SAME_LOWER">(x, w))", counting({1, 1, 1, 6}), one_ten)
      .gives({1, 1, 1, 6}, {20, 30, 41, 52, 63, 4});
  t.add("conv_valid", R"(y = Conv<auto_pad="VALID">(x, w))", counting({1, 1, 1, 3}), one_ten).gives({1, 1, 1, 2}, {21, 32});
  const NamedTensors ones = {{"w", filled({1, 1, 3, 3}, 1)}};
  t.add("conv_one_sided_pads", "y = Conv<strides=[2,2], pads=[0,0,1,1]>(x, w)", counting({1, 1, 4, 4}, 0), ones)
      .opset(11).gives({1, 1, 2, 2}, {45, 39, 66, 50});
  t.add("conv_uneven_auto_pads", R"(y = Conv<strides=[2,2], auto_pad="SAME_UPPER">(x, w))", counting({1, 1, 4, 4}, 0), ones)
      .gives({1, 1, 2, 2}, {45, 39, 66, 50});
  t.add("conv_weights_from_request", "y = Conv(x, w, b)", noise({1, 3, 5, 5}))
      .input("w", noise({8, 3, 3, 3})).input("b", noise({8})).opset(21);
  t.add("conv_depthwise_multiplier", "y = Conv<group=2>(x, w)", floats({1, 2, 1, 1}, {1, 10}), {{"w", counting({4, 1, 1, 1})}})
      .gives({1, 4, 1, 1}, {1, 2, 30, 40});
  t.add("conv_grouped_1d", "y = Conv<group=2, pads=[1,1], strides=[2]>(x, w)", noise({1, 4, 10}), {{"w", noise({6, 2, 3})}});
  t.add("conv_empty_batch", "y = Conv(x, w)", noise({0, 1, 4, 4}), ones).gives({0, 1, 2, 2}, {});
  t.add("conv_is_strict_float32", "y = Conv(x, w)", filled({1, 1, 1, 1}, 1 + 0x1p-12), {{"w", filled({1, 1, 1, 1}, 1)}})
      .gives({1, 1, 1, 1}, {1.000244140625});
  t.add("conv_float16", "y = Conv(x, w)", filled({1, 3, 1, 1}, 1).converted(DType::Float16),
        {{"w", floats({1, 3, 1, 1}, {1, -2, 0.5}).converted(DType::Float16)}})
      .gives(filled({1, 1, 1, 1}, -0.5).converted(DType::Float16));

  t.add("transpose_grouped", "y = ConvTranspose<group=2>(x, w)", floats({1, 2, 1, 1}, {2, 3}))
      .input("w", floats({2, 1, 1, 1}, {5, 7})).gives({1, 2, 1, 1}, {10, 21});
  t.add("transpose_same", R"(y = ConvTranspose<auto_pad="SAME_UPPER">(x, w))", counting({1, 1, 2, 2}, 2), {{"w", counting({1, 1, 3, 3}, 2)}})
      .gives({1, 1, 2, 2}, {49, 63, 91, 105});
  const NamedTensors three_taps = {{"w", floats({1, 1, 3}, {1, 10, 100})}};
  t.add("transpose_same_lower", R"(y = ConvTranspose<auto_pad="SAME_LOWER", strides=[2]>(x, w))", counting({1, 1, 2}), three_taps)
      .gives({1, 1, 4}, {10, 102, 20, 200});
  t.add("transpose_same_with_output_padding", R"(y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2], output_padding=[1]>(x, w))",
        counting({1, 1, 2}), three_taps).gives({1, 1, 4}, {10, 102, 20, 200});
  t.add("transpose_output_shape", "y = ConvTranspose<strides=[2], output_shape=[6]>(x, w)", counting({1, 1, 2}), three_taps)
      .gives({1, 1, 6}, {1, 10, 102, 20, 200, 0});
}

void add_random_convolutions(Table& t, const std::string& op, int count) {
  std::mt19937 engine(count);
  const auto pick = [&](const Shape& choices) { return choices[engine() % choices.size()]; };
  for (int i = 0; i < count; ++i) {
    const int64_t group = pick({1, 1, 2, 3, 16});
    const int64_t channels = pick({1, 1, 2, 5});
    const int64_t filters = pick({1, 1, 3, 4});
    const bool is_transposed = op == "ConvTranspose";
    Shape x = {pick({1, 2}), group * channels};
    Shape w = is_transposed ? Shape{group * channels, filters} : Shape{group * filters, channels};
    Shape strides;
    Shape dilations;
    Shape extra;
    const int64_t rank = pick({1, 2, 2, 2, 3});
    Shape pads(2 * rank);
    for (int64_t axis = 0; axis < rank; ++axis) {
      w.push_back(pick({1, 2, 3, 3, rank < 3 ? 5 : 1}));
      strides.push_back(pick({1, 1, 2, 3}));
      dilations.push_back(pick({1, 1, 2, 3}));
      extra.push_back(pick({0, strides.back() - 1}));
      const int64_t extent = ((w.back() - 1) * dilations.back()) + 1;
      x.push_back(is_transposed ? pick({1, 2, 5}) : extent + pick({0, 1, 4}));
      const int64_t most = is_transposed ? (extent - 1) / 2 : 3;
      pads[axis] = pick({0, most / 2, most});
      pads[axis + rank] = pick({0, most / 2, most});
    }
    t.add(text("random_{}_{}", op, i),
          text("c = {}<group={}, strides={}, dilations={}, pads={}{}>(x, w, b) y = {}(c)", op, group, format_shape(strides),
               format_shape(dilations), format_shape(pads), is_transposed ? ", output_padding=" + format_shape(extra) : "",
               i % 2 == 0 ? "Identity" : "Sigmoid"),
          noise(x), {{"w", noise(w)}, {"b", noise({group * filters})}});
  }
}

void add_fusions(Table& t) {
  const auto statistics = [](NamedTensors weights, int64_t channels) {
    weights.insert(weights.end(), {{"g", noise({channels})}, {"s", noise({channels})}, {"m", noise({channels})}, {"v", counting({channels})}});
    return weights;
  };
  t.add("batch_norm_on_shared_weights",
        "a = Conv(x, w, b) y = BatchNormalization(a, g, s, m, v) c = Conv(x, w, b) z = BatchNormalization(c, s, m, g, v) plain = Conv(x, w, b)",
        noise({1, 3, 8, 8}), statistics({{"w", noise({8, 3, 3, 3})}, {"b", noise({8})}}, 8)).output("z").output("plain");
  t.add("batch_norm_after_grouped_transpose", "a = ConvTranspose<group=2, strides=[2,2]>(x, w) y = BatchNormalization(a, g, s, m, v)",
        noise({1, 4, 3, 3}), statistics({{"w", noise({4, 3, 2, 2})}}, 6));
  t.add("batch_norm_spatial_0", "y = BatchNormalization<spatial=0>(x, g, s, m, v)", noise({2, 4, 3, 3}), statistics({}, 4)).opset(7);
  t.add("batch_norm_values", "y = BatchNormalization<epsilon=1.0>(x, g, s, m, v)", floats({1, 2}, {5, 7}),
        {{"g", floats({2}, {2, 3})}, {"s", floats({2}, {1, 0})}, {"m", floats({2}, {1, 1})}, {"v", floats({2}, {3, 8})}}).gives({1, 2}, {5, 6});
  const NamedTensors unit = {{"p", filled({1}, 1)}};
  t.add("batch_norm_of_the_batch", "y, m, v = BatchNormalization<training_mode=1, epsilon=0.0>(x, p, p, p, p)", floats({2, 1, 1}, {3, 7}), unit).output("v").gives({2, 1, 1}, {0, 2});
  t.add("batch_norm_of_the_batch_9", "y, m, v, a, b = BatchNormalization<epsilon=0.0>(x, p, p, p, p)", floats({2, 1}, {3, 7}), unit).opset(9).gives({2, 1}, {0, 2});
  t.add("residual_that_is_a_view",
        "a, b = Split<axis=1, num_outputs=2>(x) c = Conv<pads=[1,1,1,1]>(b, w) s = Sigmoid(c) m = Mul(c, s) r = Add(b, m) y = Concat<axis=1>(a, b, r)",
        noise({2, 32, 8, 8}), {{"w", noise({16, 16, 3, 3})}}).opset(18);
  t.add("fused_value_is_also_an_output", "c = Conv(x, w) y = Relu(c)", noise({1, 3, 5, 5}), {{"w", noise({4, 3, 1, 1})}}).output("c");
  t.add("long_epilogue", "c = Conv(x, w) a = Mul(k, c) p = PRelu(a, k) r = Add(p, x) e = Selu(r) y = Add(e, one)", noise({2, 4, 5, 4}),
        {{"w", noise({4, 4, 1, 1})}, {"k", noise({4, 1, 1})}, {"one", filled({}, 1)}});
  t.add("zero_pad_before_conv", "p = Pad(x, pads) y = Conv<strides=[2,2], pads=[1,0,0,1]>(p, w)", noise({1, 3, 6, 5}),
        {{"pads", integers({0, 0, 0, 4, 0, 0, 1, 2})}, {"w", noise({4, 3, 3, 3})}});
  t.add("other_pads_before_conv", R"(p = Pad(x, pads, one) q = Pad<mode="edge">(x, pads) r = Pad(x, crops) s = Pad(x, pads) )"
        R"(y = Conv(p, w) a = Conv(q, w) b = Conv(r, w) c = Conv<auto_pad="SAME_UPPER">(s, w))", noise({1, 3, 6, 5}),
        {{"pads", integers({0, 0, 1, 1, 0, 0, 1, 1})}, {"crops", integers({0, 0, -1, 1, 0, 0, 1, 1})}, {"one", filled({}, 1)}, {"w", noise({4, 3, 3, 3})}})
      .output("a").output("b").output("c");
  t.add("concat_of_parts_that_others_read",
        "a = Conv(x, w) b = Conv(x, v) p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(a) t = Tanh(b) j = Concat<axis=1>(a, p, b, a) "
        "k = Concat<axis=1>(t, j) l, r = Split<axis=1>(k) c = Conv(r, u) y = Add(c, l) c0 = Conv(t, s) z = Concat<axis=2>(p, c0)", noise({2, 3, 5, 6}),
        {{"w", noise({8, 3, 1, 1})}, {"v", noise({8, 3, 1, 1})}, {"u", noise({20, 20, 1, 1})}, {"s", noise({8, 8, 1, 1})}})
      .output("z");
  t.add("group_norm_operator", "y = GroupNormalization<num_groups=2>(x, g, s)", noise({2, 6, 5, 4}), {{"g", noise({6})}, {"s", noise({6})}}).opset(21);
  t.add("group_norm_operator_18", "y = GroupNormalization<num_groups=2, epsilon=0.0>(x, g, s)", floats({1, 4, 1}, {1, 3, 10, 30}),
        {{"g", floats({2}, {2, 3})}, {"s", floats({2}, {10, 20})}}).opset(18).gives({1, 4, 1}, {8, 12, 17, 23});
  t.add("lrn_of_even_size", "y = LRN<size=2, alpha=2.0, beta=1.0, bias=0.0>(x)", counting({1, 3, 1, 1})).gives({1, 3, 1, 1}, {0.2, 2.0 / 13, 1.0 / 3});
  t.add("lrn", "y = LRN<size=5, alpha=0.3>(x)", noise({2, 7, 5, 4}));
  t.add("quantize_and_back", "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", floats({1, 1, 1, 5}, {-9, 0.25, 0.75, 1.3, 900}),
        {{"s", filled({}, 0.5)}, {"z", typed(DType::UInt8, {}, {4})}}).gives({1, 1, 1, 5}, {-2, 0, 1, 1.5, 125.5});
  t.add("a_plain_cast_is_not_skipped_by_dequantize", "q = Cast<to=3>(x) y = DequantizeLinear(q, s)", floats({2}, {1.75, -2.5}), {{"s", filled({}, 2)}})
      .gives({2}, {2, -4});
  t.add("gather_elements", "y = GatherElements<axis=-2>(x, i)", counting({2, 3, 2}), {{"i", typed(DType::Int32, {1, 4, 1}, {2, -3, 1, 1})}})
      .gives({1, 4, 1}, {5, 1, 3, 3});
  t.add("add_along_width_is_not_a_bias", "c = Conv(x, w) y = Add(c, k)", noise({1, 4, 4, 4}), {{"w", noise({4, 4, 1, 1})}, {"k", noise({4})}});
  t.add("squeeze_and_excite", "c = Conv(x, w) p = GlobalAveragePool(c) e = Conv(p, w) s = HardSigmoid(e) y = Mul(c, s)",
        noise({2, 20, 33, 31}), {{"w", noise({20, 20, 1, 1})}});
  t.add("convnext_block",
        "d = Conv<group=8, pads=[1,1,1,1]>(x, w) t = Transpose<perm=[0,2,3,1]>(d) n = LayerNormalization(t, g, s) p = MatMul(n, f) a = Add(m, p) "
        "q = Div(a, root) e = Erf(q) o = Add(e, one) u = Mul(a, o) h = Mul(u, half) b = Transpose<perm=[0,3,1,2]>(h) y = Add(x, b)",
        noise({2, 8, 5, 6}), statistics({{"w", noise({8, 1, 3, 3})}, {"f", noise({8, 8})}, {"root", filled({}, 1.4142135)},
                                         {"one", filled({}, 1)}, {"half", filled({}, 0.5)}}, 8));
}

void add_pooling(Table& t) {
  const Tensor row = counting({1, 1, 5});
  t.add("max_pool_drops_an_empty_window", "y = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)", row).opset(22).gives({1, 1, 3}, {1, 3, 5});
  t.add("average_pool_drops_an_empty_window", "y = AveragePool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)", row).opset(12).gives({1, 1, 3}, {1, 2.5, 4.5});
  t.add("overhang_is_not_counted", "y = AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x)", row).gives({1, 1, 3}, {1.5, 3.5, 5});
  t.add("declared_pads_are_counted", "y = AveragePool<kernel_shape=[2], strides=[2], pads=[1,0], count_include_pad=1>(x)", row).gives({1, 1, 3}, {0.5, 2.5, 4.5});
  t.add("max_pool_same_lower", R"(y = MaxPool<kernel_shape=[2], strides=[2], auto_pad="SAME_LOWER">(x))", row).gives({1, 1, 3}, {1, 3, 5});
  t.add("max_pool_same_upper", R"(y = MaxPool<kernel_shape=[2], strides=[2], auto_pad="SAME_UPPER">(x))", row).gives({1, 1, 3}, {2, 4, 5});
  t.add("average_pool_dilated_same", R"(y = AveragePool<kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER">(x))", row).opset(19).gives({1, 1, 5}, {2, 2, 3, 4, 4});
  t.add("zero_pad_before_max_pool", "p = Pad(x, pads) y = MaxPool<kernel_shape=[2,2]>(p)", filled({1, 1, 2, 2}, -1), {{"pads", integers({0, 0, 1, 1, 0, 0, 1, 1})}})
      .gives({1, 1, 3, 3}, {0, 0, 0, 0, -1, 0, 0, 0, 0});
  t.add("max_pool_2d", "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)", noise({2, 19, 37, 41}));
  t.add("average_pool_3d", "y = AveragePool<kernel_shape=[2,3,2], strides=[1,2,2], pads=[1,0,1,0,2,0], ceil_mode=1>(x)", noise({2, 3, 4, 7, 6}));
  t.add("global_max_pool", "y = GlobalMaxPool(x)", counting({1, 2, 2, 2})).gives({1, 2, 1, 1}, {4, 8});
}

void add_resizing(Table& t) {
  const NamedTensors to_six = {{"sizes", integers({1, 1, 1, 6})}};
  t.add("nearest_tie_up", R"(y = Resize<nearest_mode="round_prefer_ceil">(x, , , sizes))", counting({1, 1, 1, 20}, 0), to_six).gives({1, 1, 1, 6}, {1, 5, 8, 11, 15, 18});
  t.add("nearest_tie_down", "y = Resize(x, , , sizes)", counting({1, 1, 1, 20}, 0), to_six).gives({1, 1, 1, 6}, {1, 4, 8, 11, 14, 18});
  t.add("scale_means_its_decimal", R"(y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s))", counting({10}, 0), {{"s", floats({1}, {0.7})}})
      .gives({7}, {0, 1, 2, 4, 5, 7, 8});
  const Tensor pair = counting({1, 1, 1, 2});
  const NamedTensors to_four = {{"none", floats({0}, {})}, {"sizes", integers({1, 1, 1, 4})}};
  for (const auto& [mode, values] : std::vector<std::pair<std::string, std::vector<double>>>{
           {"half_pixel", {1, 1.25, 1.75, 2}}, {"pytorch_half_pixel", {1, 1.25, 1.75, 2}}, {"asymmetric", {1, 1.5, 2, 2}}, {"align_corners", {1, 4.0 / 3, 5.0 / 3, 2}}}) {
    t.add("linear_" + mode, text(R"(y = Resize<mode="linear", coordinate_transformation_mode="{}">(x, none, none, sizes))", mode), pair, to_four)
        .opset(11).gives({1, 1, 1, 4}, values);
  }
  const NamedTensors triple = {{"s", floats({4}, {1, 1, 1, 3})}};
  t.add("upsample_7", "y = Upsample<scales=[1.0,1.0,1.0,3.0]>(x)", pair).opset(7).gives({1, 1, 1, 6}, {1, 1, 1, 2, 2, 2});
  t.add("upsample_9", R"(y = Upsample<mode="linear">(x, s))", pair, triple).opset(9).gives({1, 1, 1, 6}, {1, 4.0 / 3, 5.0 / 3, 2, 2, 2});
  t.add("resize_10", "y = Resize(x, s)", pair, triple).opset(10).gives({1, 1, 1, 6}, {1, 1, 1, 2, 2, 2});
  t.add("sizes_from_shape", R"(s = Shape(x) h = Slice(s, zero, two) sizes = Concat<axis=0>(h, hw) y = Resize<mode="linear">(x, , , sizes))", noise({2, 19, 5, 7}),
        {{"zero", integers({0})}, {"two", integers({2})}, {"hw", integers({31, 40})}});
  t.add("scales_from_request", "y = Resize(x, , s)", noise({1, 3, 4, 4})).input("s", floats({4}, {1, 1, 2, 1.5}));
  t.add("cubic_antialiased", R"(y = Resize<mode="cubic", antialias=1, axes=[2,3]>(x, , s))", noise({1, 3, 17, 12}), {{"s", floats({2}, {0.5, 1.7})}}).opset(18);
  t.add("linear_nhwc", R"(y = Resize<mode="linear">(x, , s))", noise({2, 5, 4, 3}), {{"s", floats({4}, {1, 2, 2, 1})}});
}

void add_movement(Table& t) {
  const auto pads = [](const Shape& sizes) { return NamedTensors{{"p", integers(sizes)}}; };
  t.add("negative_pad", "y = Pad(x, p)", counting({5}), pads({-1, 2})).gives({6}, {2, 3, 4, 5, 0, 0});
  t.add("pad_2_attributes", "y = Pad<pads=[1,0], value=9.0>(x)", counting({2})).opset(6).gives({3}, {9, 1, 2});
  t.add("reflect_pad", R"(y = Pad<mode="reflect">(x, p))", counting({3}), pads({2, 3})).gives({8}, {3, 2, 1, 2, 3, 2, 1, 2});
  t.add("edge_pad", R"(y = Pad<mode="edge">(x, p))", counting({3}), pads({2, 1})).gives({6}, {1, 1, 1, 2, 3, 3});
  t.add("wrap_pad", R"(y = Pad<mode="wrap">(x, p))", counting({3}), pads({2, 1})).opset(19).gives({6}, {2, 3, 1, 2, 3, 1});
  t.add("pad_channels_last", R"(m = MaxPool<kernel_shape=[1,1]>(x) y = Pad(m, p) z = Pad<mode="reflect">(m, p))", noise({2, 19, 30, 31}), pads({0, 0, 2, 1, 0, 0, 0, 3})).output("z");
  t.add("depth_to_space_dcr", "y = DepthToSpace<blocksize=2>(x)", counting({1, 8, 1, 1})).gives({1, 2, 2, 2}, {1, 3, 5, 7, 2, 4, 6, 8});
  t.add("depth_to_space_crd", R"(y = DepthToSpace<blocksize=2, mode="CRD">(x))", counting({1, 8, 1, 1})).gives(counting({1, 2, 2, 2}));
  t.add("space_and_back", "m = MaxPool<kernel_shape=[1,1]>(x) z = SpaceToDepth<blocksize=3>(m) y = DepthToSpace<blocksize=3>(z)", counting({2, 2, 6, 9}))
      .output("z").gives(counting({2, 2, 6, 9}));
  t.add("tile", "y = Tile(x, p)", counting({1, 2}), pads({2, 2})).gives({2, 4}, {1, 2, 1, 2, 1, 2, 1, 2});
  t.add("expand", "y = Expand(x, p)", counting({2, 1}), pads({1, 1, 2})).gives({1, 2, 2}, {1, 1, 2, 2});
  t.add("gather", "y = Gather<axis=1>(x, p)", counting({2, 3}), pads({-1, 0})).gives({2, 2}, {3, 1, 6, 4});
  t.add("slice_backwards", "s = Slice(x, from, to, axes, steps) y = Relu(s)", counting({2, 5}),
        {{"from", integers({-1})}, {"to", integers({INT64_MIN})}, {"axes", integers({1})}, {"steps", integers({-2})}}).gives({2, 3}, {5, 3, 1, 10, 8, 6});
  t.add("slice_9", "y = Slice<starts=[1], ends=[1000]>(x)", counting({3})).opset(9).gives({2}, {2, 3});
  t.add("uneven_split", "a, b, y = Split<num_outputs=3>(x)", counting({7})).opset(18).output("a").gives({1}, {7});
  t.add("concat_with_empty", "y = Concat<axis=-1>(x, e, x)", counting({2, 1}), {{"e", floats({2, 0}, {})}}).gives({2, 2}, {1, 1, 2, 2});
  t.add("channel_shuffle", "m = MaxPool<kernel_shape=[1,1]>(x) r = Reshape(m, a) t = Transpose<perm=[0,2,1,3,4]>(r) y = Reshape(t, b)", counting({1, 4, 1, 2}),
        {{"a", integers({0, 2, -1, 1, 2})}, {"b", integers({0, -1, 1, 2})}}).gives({1, 4, 1, 2}, {1, 2, 5, 6, 3, 4, 7, 8});
  t.add("squeeze_unsqueeze_flatten", "s = Squeeze(x) u = Unsqueeze(s, p) y = Flatten<axis=2>(u)", counting({1, 2, 1, 3}), pads({-1})).gives(counting({6, 1}));
  t.add("input_is_the_output", "y = Identity(x) z = Dropout(x)", counting({})).output("z").gives({}, {1});
  t.add("range_and_constant_of_shape", "s = Shape(x) n = Squeeze(s) r = Range(zero, n, one) f = Cast<to=1>(r) c = ConstantOfShape<value=float[1]{2}>(s) m = Mul(f, c) y = Add(x, m)",
        counting({3}), {{"zero", typed(DType::Int64, {}, {0})}, {"one", typed(DType::Int64, {}, {1})}}).gives({3}, {1, 4, 7});
}

void add_arithmetic(Table& t) {
  for (const std::string op : {"Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Elu", "Selu", "Gelu", "Mish", "Softplus", "Erf", "Exp", "Neg",
                               "Abs", "Reciprocal", "Floor", "Ceil", "Round", "Sign", "Sin", "Cos", "Softsign", "LpNormalization"}) {
    t.add("unary_" + op, text("s = Mul(x, k) y = {}(s)", op), noise({3, 37}), {{"k", filled({}, 8)}}).opset(20);
  }
  t.add("sqrt_log", "s = Sqrt(x) y = Log(s)", counting({40}));
  t.add("gelu_tanh", R"(y = Gelu<approximate="tanh">(x))", floats({2}, {-1, 2})).opset(20).gives({2}, {-0.15880801, 1.95459769});
  t.add("clip_6", "y = Clip<min=2.0, max=3.0>(x)", counting({4})).opset(6).gives({4}, {2, 2, 3, 3});
  t.add("clip_from_request", "y = Clip(x, , most)", counting({4})).input("most", filled({}, 2)).gives({4}, {1, 2, 2, 2});
  for (const std::string op : {"Add", "Sub", "Mul", "Div", "Min", "Max", "Sum", "Mean"}) {
    t.add("broadcast_" + op, text("y = {}(x, b)", op), noise({2, 1, 70, 61})).input("b", noise({3, 1, 61}));
  }
  t.add("pow", "y = Pow(x, p)", counting({3}), {{"p", floats({3}, {5, 2, -1})}}).gives({3}, {1, 4, 1.0 / 3});
  const Tensor negative = floats({1, 3, 1, 3}, {-1, -2, -3, -1, -2, -3, -1, -2, 3});
  const Tensor slope = floats({3}, {0.5, 1.5, 2.5});
  const std::vector<double> per_channel = {-0.5, -1, -1.5, -1.5, -3, -4.5, -2.5, -5, 3};
  t.add("prelu_on_last_axis", "y = PRelu(x, s)", negative, {{"s", slope}}).gives({1, 3, 1, 3}, {-0.5, -3, -7.5, -0.5, -3, -7.5, -0.5, -3, 3});
  t.add("prelu_per_channel", "y = PRelu(x, s)", negative, {{"s", slope.reshaped({3, 1, 1})}}).gives({1, 3, 1, 3}, per_channel);
  t.add("prelu_6", "y = PRelu(x, s)", negative, {{"s", slope}}).opset(6).gives({1, 3, 1, 3}, per_channel);
  t.add("broadcast_6_axis", "y = Add<broadcast=1, axis=1>(x, b)", filled({1, 2, 2, 2}, 0), {{"b", counting({2, 2})}}).opset(6).gives({1, 2, 2, 2}, {1, 1, 2, 2, 3, 3, 4, 4});
  t.add("integer_division", "d = Div(x, k) m = Mod(x, k) y = Concat<axis=0>(d, m)", integers({-7, 7, INT64_MAX}), {{"k", integers({2})}}).gives(integers({-3, 3, INT64_MAX / 2, 1, 1, 1}));
  t.add("where", "g = Greater(x, k) n = Not(g) y = Where(n, x, k)", counting({3}), {{"k", filled({}, 2)}}).gives({3}, {1, 2, 2});
  t.add("cast_uint8", "y = Cast<to=1>(x)", typed(DType::UInt8, {2}, {0, 255})).gives({2}, {0, 255});
  t.add("cast_truncates", "y = Cast<to=6>(x)", floats({2}, {-1.9, 2.9})).gives(typed(DType::Int32, {2}, {-1, 2}));
}

void add_products_and_statistics(Table& t) {
  t.add("gemm", "y = Gemm<transA=1, transB=1, alpha=2.0, beta=10.0>(x, b, c)", counting({2, 1}), {{"b", counting({3, 2})}, {"c", counting({3})}}).gives({1, 3}, {20, 42, 64});
  t.add("matmul_batched", "y = MatMul(x, b)", noise({2, 1, 5, 7})).input("b", noise({3, 7, 4}));
  t.add("matmul_vectors", "y = MatMul(x, x)", counting({3})).gives({}, {14});
  t.add("matmul_vector_right", "p = MatMul(x, v) y = Add(p, k)", noise({2, 3, 5}), {{"v", noise({5})}, {"k", noise({3})}});
  t.add("matmul_vector_left", "y = MatMul(x, b)", noise({5}), {{"b", noise({2, 5, 3})}});
  t.add("reduce_mean", "y = ReduceMean<axes=[-1], keepdims=0>(x)", counting({2, 3})).gives({2}, {2, 5});
  for (const std::string op : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2"}) {
    t.add("axes_of_" + op, text("m = MaxPool<kernel_shape=[1,1]>(x) y = {0}<keepdims=0>(m, apart) z = {0}(m, channels) all = {0}(m)", op), noise({2, 3, 4, 5}),
          {{"apart", integers({0, 3})}, {"channels", integers({1})}}).opset(18).output("z").output("all");
  }
  t.add("sum_of_two_halves", "y = ReduceSum<keepdims=0>(x, axis)", noise({3, 2, 37, 101}), {{"axis", integers({1})}});
  t.add("arg_max", "y = ArgMax<axis=1, keepdims=0, select_last_index=1>(x)", floats({2, 3}, {1, 5, 5, 9, 0, 2})).gives(integers({2, 0}));
  t.add("softmax", "y = Softmax<axis=0>(x)", floats({2, 1}, {1000, 1000})).gives({2, 1}, {0.5, 0.5});
  t.add("softmax_11_flattens", "y = Softmax(x)", filled({1, 2, 2}, 3)).opset(11).gives(filled({1, 2, 2}, 0.25));
  t.add("log_softmax_over_channels", "y = LogSoftmax<axis=1>(x)", noise({2, 21, 5, 6}));
  t.add("instance_norm_far_from_zero", "y = InstanceNormalization<epsilon=0.0>(x, g, s)", floats({1, 1, 2}, {100001, 100003}), {{"g", filled({1}, 2)}, {"s", filled({1}, 1)}})
      .gives({1, 1, 2}, {-1, 3});
  t.add("instance_norm", "y = InstanceNormalization(x, g, s)", noise({2, 19, 31, 33}), {{"g", noise({19})}, {"s", noise({19})}});
  t.add("layer_norm_without_bias", "y = LayerNormalization<axis=1, epsilon=0.0>(x, g)", floats({1, 2, 1}, {1, 3}), {{"g", counting({2, 1})}}).gives({1, 2, 1}, {-1, 2});
}

// Faults of other engines, in the very forms that showed them, where a case above has a simpler one.
void add_known_faults(Table& t) {
  t.add("dilated_same_2d", R"(y = Conv<dilations=[2,2], auto_pad="SAME_UPPER">(x, w) p = Conv<dilations=[2,2], pads=[2,2,2,2]>(x, w) z = Concat<axis=0>(y, p))",
        noise({1, 3, 22, 27}), {{"w", noise({4, 3, 3, 3})}}).output("z");
  t.add("sixteen_filters_for_each_group", "y = Conv<group=2>(x, w, b)", noise({1, 2, 8, 8}), {{"w", noise({32, 1, 3, 3})}, {"b", noise({32})}});
  t.add("grouped_transpose_doubles", "c = ConvTranspose<group=2, strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(x, w) y = Shape(c)",
        noise({1, 4, 8, 8}), {{"w", noise({4, 3, 3, 3})}}).output("c").gives(integers({1, 6, 16, 16}));
  t.add("transpose_same_2d", R"(c = ConvTranspose<auto_pad="SAME_UPPER", strides=[2,2], output_padding=[1,1]>(x, w) y = Shape(c))",
        noise({1, 2, 3, 3}), {{"w", noise({2, 1, 3, 3})}}).output("c").gives(integers({1, 1, 6, 6}));
  for (const int opset : {11, 12, 19, 22}) {
    const std::string window = "<kernel_shape=[1,2], strides=[1,2], pads=[0,1,0,1], ceil_mode=1>(x)";
    t.add(text("ceil_mode_{}", opset), text("m = MaxPool{0} a = AveragePool{0} o = AveragePool<kernel_shape=[1,2], strides=[1,2], ceil_mode=1, count_include_pad=1>(x) "
          "y = Concat<axis=2>(m, a, o)", window), counting({1, 1, 1, 5})).opset(opset).gives({1, 1, 3, 3}, {1, 3, 5, 1, 2.5, 4.5, 1.5, 3.5, 5});
  }
  for (const auto& [opset, node] : {std::pair{7, "Upsample<mode=\"{}\", scales=[1.0,1.0,1.0,3.0]>(x)"}, {9, "Upsample<mode=\"{}\">(x, s)"}, {10, "Resize<mode=\"{}\">(x, s)"}}) {
    t.add(text("old_resize_{}", opset), text("n = {} l = {} y = Concat<axis=2>(n, l)", format_text(node, std::make_format_args("nearest")), format_text(node, std::make_format_args("linear"))),
          counting({1, 1, 1, 2}), {{"s", floats({4}, {1, 1, 1, 3})}}).opset(opset).gives({1, 1, 2, 6}, {1, 1, 1, 2, 2, 2, 1, 4.0 / 3, 5.0 / 3, 2, 2, 2});
  }
  t.add("zero_pad_that_is_an_output", "p = Pad(x, pads) y = MaxPool<kernel_shape=[2,2]>(p)", filled({1, 1, 2, 2}, -1), {{"pads", integers({0, 0, 1, 1, 0, 0, 1, 1})}})
      .opset(19).output("p").gives({1, 1, 3, 3}, {0, 0, 0, 0, -1, 0, 0, 0, 0});
  t.add("float16_residual_that_is_a_view",
        "a, b = Split<axis=1, num_outputs=2>(x) c = Conv<pads=[1,1,1,1]>(b, w) s = Sigmoid(c) m = Mul(c, s) r = Add(b, m) y = Concat<axis=1>(a, b, r)",
        noise({2, 32, 8, 8}).converted(DType::Float16), {{"w", noise({16, 16, 3, 3}).converted(DType::Float16)}}).opset(18);
  t.add("broadcast_6_every_operator", "s = Sub<broadcast=1, axis=1>(x, b) m = Mul<broadcast=1, axis=1>(x, b) d = Div<broadcast=1, axis=1>(x, b) y = Concat<axis=0>(s, m, d)",
        filled({1, 2, 1, 2}, 6), {{"b", counting({2, 1}, 2)}}).opset(6).gives({3, 2, 1, 2}, {4, 4, 3, 3, 12, 12, 18, 18, 3, 3, 2, 2});
  const Tensor two = floats({2}, {1, 4});
  t.add("batch_norm_spatial_1", "y = BatchNormalization<spatial=1, epsilon=0.0>(x, p, p, p, p)", counting({1, 2, 1, 2}), {{"p", two}}).opset(7).gives({1, 2, 1, 2}, {1, 2, 2, 4});
  t.add("scales_cast_from_float16", "s = Cast<to=1>(h) y = Resize(x, , s)", counting({1, 1, 1, 2}), {{"h", floats({4}, {1, 1, 2, 2}).converted(DType::Float16)}})
      .gives({1, 1, 2, 4}, {1, 1, 2, 2, 1, 1, 2, 2});
  std::vector<double> identity(size_t{64} * 64);
  for (size_t i = 0; i < identity.size(); i += 65) identity[i] = 1;
  t.add("wide_conv_is_not_tf32", "y = Conv(x, w)", filled({1, 64, 32, 32}, 1 + 0x1p-12), {{"w", floats({64, 64, 1, 1}, identity)}}).gives(filled({1, 64, 32, 32}, 1 + 0x1p-12));
}

void add_selection(Table& t) {
  const NamedTensors three = {{"k", integers({3})}};
  t.add("top_k_breaks_ties_by_index", "v, y = TopK(x, k)", floats({2, 4}, {1, 5, 5, 2, -1, 0, 7, 0}), three).output("v").gives(typed(DType::Int64, {2, 3}, {1, 2, 3, 2, 1, 3}));
  t.add("top_k_smallest", "y, i = TopK<largest=0>(x, k)", integers({INT64_MAX, 4, INT64_MAX - 1, -9}), three).gives(integers({-9, 4, INT64_MAX - 1}));
  t.add("top_k_takes_nan_as_largest", "q = Div(x, x) p = Mul(q, x) v, y = TopK(p, k)", floats({4}, {3, 0, 9, 1}), three).gives(integers({1, 2, 0}));
  t.add("top_k_1", "y, i = TopK<k=1, axis=0>(x)", counting({2, 2})).opset(9).gives({1, 2}, {3, 4});
  t.add("top_k_of_channels_and_rows", "m = MaxPool<kernel_shape=[1,1]>(x) y, i = TopK<axis=1>(m, k) z, j = TopK<axis=2>(m, k)", noise({2, 9, 13, 11}), three).output("z");
  t.add("arg_extremes_of_an_image", "m = MaxPool<kernel_shape=[1,1]>(x) a = ArgMax<axis=1>(m) b = ArgMin<axis=3, keepdims=0, select_last_index=1>(m) y = Cast<to=1>(a) z = Cast<to=1>(b)",
        noise({2, 9, 13, 11})).output("z");
  t.add("assignment_to_a_slice", "s = ScatterND(x, i, u) y = Conv(s, w)", counting({1, 2, 1, 2}),
        {{"i", typed(DType::Int64, {1, 2}, {0, -1})}, {"u", floats({1, 1, 2}, {10, 20})}, {"w", filled({1, 2, 1, 1}, 1)}}).gives({1, 1, 1, 2}, {11, 22});
  t.add("positions_by_cum_sum", "s = Shape(x) o = ConstantOfShape<value=float[1]{1}>(s) c = CumSum(o, axis) y = Mul(x, c)", counting({3}), {{"axis", integers({0})}}).gives({3}, {1, 4, 9});
  t.add("branch_on_a_shape", "s = Shape<start=3>(x) c = Greater(s, k) y = If(c) <then_branch = a () => (float t) { t = Conv(x, w) }, else_branch = b () => (float e) { e = Squeeze(x, k) }>",
        counting({1, 1, 1, 4}), {three[0], {"w", filled({1, 1, 1, 1}, 2)}}).gives({1, 1, 1, 4}, {2, 4, 6, 8});
  t.add("branch_inside_a_branch", "y = If(c) <then_branch = a () => (float x) {}, else_branch = b () => (float e) { n = Not(c) "
        "e = If(n) <then_branch = p () => (float t) { t = Neg(later) }, else_branch = q () => (float t) { t = Abs(x) }> }> later = Add(x, x)", counting({2}))
      .input("c", typed(DType::Bool, {}, {0})).gives({2}, {-2, -4});
}

void add_sampling(Table& t) {
  t.add("grid_sample", "y = GridSample<align_corners=1>(x, g)", counting({1, 1, 2, 2}), {{"g", floats({1, 1, 3, 2}, {0, 0, 1, -1, 3, 1})}}).gives({1, 1, 1, 3}, {2.5, 2, 0});
  const NamedTensors beyond_the_edges = {{"k", filled({}, 2.5)}};
  for (const std::string mode : {"nearest", "bilinear", "bicubic"}) {
    for (const std::string padding : {"zeros", "border", "reflection"}) {
      t.add(text("grid_sample_{}_{}", mode, padding), text(R"(s = Mul(g, k) y = GridSample<mode="{}", padding_mode="{}">(x, s))", mode, padding),
            noise({2, padding == "zeros" ? 12 : 3, 5, 6}), beyond_the_edges).input("g", noise({2, 4, 7, 2}));
    }
  }
  t.add("grid_sample_volume", "y = GridSample(x, g)", noise({1, 4, 3, 4, 5})).input("g", noise({1, 2, 3, 4, 3})).opset(20);
  t.add("deform_conv", "y = DeformConv<group=2, offset_group=2, strides=[1,2], pads=[1,0,1,0]>(x, w, o, b, m)", noise({2, 4, 5, 6}), {{"w", noise({6, 2, 3, 2})}, {"b", noise({6})}})
      .input("o", noise({2, 24, 5, 3})).input("m", noise({2, 12, 5, 3})).opset(19);
  t.add("einsum_head", R"(y = Einsum<equation="bchw,bkc->bkhw">(x, k))", noise({2, 4, 5, 6})).input("k", noise({2, 3, 4}));
  t.add("einsum_trace", R"(y = Einsum<equation="...ii">(x))", counting({2, 2, 2})).gives({2}, {5, 13});
  t.add("integer_selection", "i = Cast<to=7>(x) j = Mul(i, i) a = Less(i, j) b = Equal(i, j) n = Not(a) o = Or(n, b) w = Where(o, i, j) y = Cast<to=1>(w)", floats({4}, {-2.5, 0, 1, 3}))
      .gives({4}, {4, 0, 1, 9});
  t.add("inverse_functions", "a = Asin(x) b = Acos(x) c = Atan(a) d = Atanh(x) e = Sinh(d) f = Asinh(e) g = Cosh(b) h = Acosh(g) i = Tan(c) y = Sum(f, h, i)", floats({3}, {-0.5, 0, 0.25}));
}

void add_recurrences(Table& t) {
  t.add("rnn", R"(y = RNN<activations=["Relu"]>(x, w, r))", counting({3, 1, 1}), {{"w", filled({1, 1, 1}, 1)}, {"r", filled({1, 1, 1}, 10)}}).gives({3, 1, 1, 1}, {1, 12, 123});
  const auto weights = [](int64_t gates) {
    return NamedTensors{{"w", noise({2, gates * 9, 4})}, {"r", noise({2, gates * 9, 9})}, {"b", noise({2, 2 * gates * 9})}, {"p", noise({2, 27})}};
  };
  const Tensor lengths = typed(DType::Int32, {3}, {5, 2, 4});
  t.add("lstm", R"(y, h, c = LSTM<direction="bidirectional">(x, w, r, b, n, s, s, p))", noise({5, 3, 4}), weights(4)).input("n", lengths).input("s", noise({2, 3, 9})).output("h").output("c");
  for (const int resets_last : {0, 1}) {
    t.add(text("gru_{}", resets_last), text(R"(y, h = GRU<direction="bidirectional", linear_before_reset={}>(x, w, r, b, n))", resets_last), noise({5 + resets_last, 3, 4}), weights(3))
        .input("n", lengths).output("h");
  }
}

void add_tails(Table& t) {
  const Tensor boxes = floats({1, 4, 4}, {0, 0, 2, 2, 2, 2, 0, 0.5, 5, 5, 6, 6, 8, 8, 9, 9});
  const NamedTensors limits = {{"most", integers({9})}, {"overlap", filled({1}, 0.5)}, {"least", filled({1}, 0.25)}};
  t.add("suppression", "y = NonMaxSuppression(x, s, most, overlap, least)", boxes, limits).input("s", floats({1, 2, 4}, {0.5, 0.75, 0.5, 0.25, 1, 0, 0, 1}))
      .gives(typed(DType::Int64, {4, 3}, {0, 0, 1, 0, 0, 2, 0, 1, 0, 0, 1, 3}));
  t.add("nothing_found", "n = NonMaxSuppression(x, s, most, overlap, least) i = Gather<axis=1>(n, two) y = Gather<axis=1>(x, i)", boxes,
        {limits[0], limits[1], limits[2], {"two", typed(DType::Int64, {}, {2})}}).input("s", filled({1, 1, 4}, 0)).gives({1, 0, 4}, {});
  t.add("values_under_a_mask", "c = Conv(x, w) g = Greater(c, k) n = NonZero(g) i = Transpose(n) y = GatherND(c, i)", counting({1, 1, 2, 2}),
        {{"w", filled({1, 1, 1, 1}, 2)}, {"k", filled({}, 5)}}).gives({2}, {6, 8});
  t.add("shape_from_a_result", "c = Conv(x, w) m = ReduceMin<keepdims=0>(c) n = Cast<to=7>(m) f = Flatten(c) y, i = TopK(f, n)", counting({1, 1, 2, 2}),
        {{"w", filled({1, 1, 1, 1}, 2)}}).gives({1, 2}, {8, 6});
  t.add("branch_on_a_result", "c = Conv(x, w) m = ReduceMax(c) g = Greater(m, w) y = If(g) <then_branch = a () => (float t) { t = Neg(c) }, else_branch = b () => (float c) {}>",
        counting({1, 1, 1, 2}), {{"w", filled({1, 1, 1, 1}, 2)}}).gives({1, 1, 1, 2}, {-2, -4});
  t.add("scatter_by_request", "y = ScatterElements<axis=1>(x, i, u)", counting({2, 2}), {{"u", floats({1, 1}, {9})}}).input("i", typed(DType::Int32, {1, 1}, {-1}))
      .gives({2, 2}, {1, 9, 3, 4});
  t.add("scatter_sums", R"(y = ScatterND<reduction="add">(x, i, u))", counting({2}), {{"u", floats({2}, {10, 20})}, {"i", typed(DType::Int64, {2, 1}, {1, 1})}}).gives({2}, {1, 32});
  t.add("layer_after_a_cut", "c = Conv(x, w) s = Cast<to=7>(c) f = Reshape(s, flat) r = Reshape(x, f) y = Conv(r, w)", floats({1, 1, 1, 4}, {2, 1, 1, 2}),
        {{"w", filled({1, 1, 1, 1}, 1)}, {"flat", integers({-1})}}).gives({2, 1, 1, 2}, {2, 1, 1, 2});
  t.add("loop", "y = Loop(n, , x) <body = b (int64 i, bool go, float a) => (bool go, float d) { d = Concat<axis=0>(a, x) }>", counting({2}), {{"n", integers({2})}})
      .gives({6}, {1, 2, 1, 2, 1, 2});
  t.add("roi_align", "y = RoiAlign<output_width=2, sampling_ratio=1>(x, r, i)", counting({1, 1, 2, 2}), {{"r", floats({1, 4}, {0, 0, 2, 2})}, {"i", integers({0})}}).gives({1, 1, 1, 2}, {2, 3});
  t.add("unique", "y = Unique<sorted=0>(x)", floats({4}, {3, 1, 3, 2})).gives({3}, {3, 1, 2});
  t.add("unpooling", "p, i = MaxPool<kernel_shape=[2], strides=[2]>(x) y = MaxUnpool<kernel_shape=[2], strides=[2]>(p, i)", floats({1, 1, 4}, {1, 2, 4, 3})).gives({1, 1, 4}, {0, 2, 4, 0});
  t.add("sequence", "a = SequenceConstruct(x) b = SequenceInsert(a, w) y = ConcatFromSequence<axis=1>(b)", counting({2, 1}), {{"w", counting({2, 2}, 5)}}).gives({2, 3}, {1, 5, 6, 2, 7, 8});
}
// clang-format on

}  // namespace

const std::vector<OperatorCase>& operator_cases() {
  static const std::vector<OperatorCase> cases = [] {
    Table table;
    add_convolutions(table);
    add_random_convolutions(table, "Conv", 120);
    add_random_convolutions(table, "ConvTranspose", 121);
    add_fusions(table);
    add_pooling(table);
    add_resizing(table);
    add_movement(table);
    add_arithmetic(table);
    add_products_and_statistics(table);
    add_known_faults(table);
    add_selection(table);
    add_sampling(table);
    add_recurrences(table);
    table.cases.append_range(quantized_cases());
    return table.cases;
  }();
  return cases;
}

const std::vector<OperatorCase>& tail_cases() {
  static const std::vector<OperatorCase> cases = [] {
    Table table;
    add_tails(table);
    return table.cases;
  }();
  return cases;
}

}  // namespace convserve::test
