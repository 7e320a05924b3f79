#include "backends/reference/reference.h"
#include "graph/signature.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

TEST(Shapes, RefuseSizesThatOverflow) {
  EXPECT_EQ(element_count({1, 128, 4864, 4864}), 3'028'287'488);
  EXPECT_TRUE(fails_with([] { element_count({1LL << 32, 1LL << 32}); }, {"too many elements"}));
  EXPECT_TRUE(fails_with([] { element_count({0, 1LL << 40, 1LL << 40}); }, {"too many elements"}));
  EXPECT_TRUE(fails_with([] { element_count({-1, -1}); }, {"negative"}));
}

TEST(Views, ReshapeWithoutMovingWhereTheStridesAllow) {
  const View image = View::dense({DType::Float32, {2, 6, 4, 5}}, channels_last_order(4));
  EXPECT_EQ(image.strides, (Strides{120, 1, 30, 6}));
  EXPECT_EQ(reshaped_strides(image, {2, 6, 20}), (Strides{120, 1, 6}));
  EXPECT_EQ(reshaped_strides(image, {2, 2, 3, 4, 5}), (Strides{120, 3, 1, 30, 6}));
  EXPECT_EQ(reshaped_strides(image, {2, 120}), std::nullopt);
}

TEST(Footprints, FollowStridesDilationsAndPads) {
  const ModelText model{
      "a = Conv<strides=[2], dilations=[3], pads=[1,1]>(x, w) y = ConvTranspose<strides=[2]>(a, w)",
      {{"x", noise({1, 1, 100})}},
      {{"w", noise({1, 1, 3})}}};
  const Graph graph = specialize(model.import(), model.bound_inputs(), reference::evaluate);
  // Outputs [20, 24) come from positions [9, 12) of a, which read [9*2 - 1, 11*2 - 1 + 7).
  EXPECT_EQ(input_footprints(graph, 0, {{0, 1}, {0, 1}, {20, 24}})[0],
            (Box{{0, 1}, {0, 1}, {17, 28}}));
}

Signature signature_of(const std::string& nodes, const NamedTensors& weights = {}) {
  Graph graph = ModelText{nodes, {{"x", noise({1, 3, 8, 8})}}, weights}.optimized();
  graph.inputs[0].shape = {kDynamic, 3, kDynamic, kDynamic};
  return infer_signature(graph, reference::evaluate);
}

TEST(Footprints, OfAPadAreTheHullOfItsSourcesHoweverWideItIs) {
  using enum Pad::Mode;
  for (const Pad::Mode mode : {Constant, Reflect, Edge, Wrap}) {
    const Pad pad{.mode = mode, .before = {12}};
    for_each_index({{1, 6}, {0, 30}, {1, 14}}, [&](const Index& at) {
      Interval want;
      for (int64_t position = at[1]; position < at[1] + at[2]; ++position) {
        if (const auto source = pad.source(0, at[0], position))
          want = hull(want, {*source, *source + 1});
      }
      const Interval got = pad.footprint({0, {at[0]}, {50}, {{at[1], at[1] + at[2]}}})[0];
      EXPECT_TRUE(got == want || (got.size() == 0 && want.size() == 0)) << format_shape(at);
    });
  }
  const Pad wide{.mode = Edge, .before = {int64_t{1} << 50}};
  EXPECT_EQ(wide.footprint({0, {6}, {}, {{0, int64_t{1} << 50}}}), (Box{{0, 1}}));
}

TEST(Signatures, InferWhichOutputSizesAreFixed) {
  const NamedTensors weights = {{"w", noise({5, 3, 3, 3})}};
  EXPECT_EQ(signature_of("y = Conv(x, w)", weights).outputs[0].shape, (Shape{-1, 5, -1, -1}));
  EXPECT_EQ(
      signature_of("c = Conv(x, w) p = GlobalMaxPool(c) y = Flatten(p)", weights).outputs[0].shape,
      (Shape{-1, 5}));
}

TEST(Signatures, BatchOnlyWhereSamplesAreIndependent) {
  EXPECT_TRUE(signature_of("s = Softmax<axis=1>(x) y = Flatten(s)").batches);
  EXPECT_FALSE(signature_of("y = Softmax<axis=0>(x)").batches);
  EXPECT_FALSE(signature_of("m = ReduceMean(x) y = Sub(x, m)").batches);
  EXPECT_FALSE(signature_of("y = Reshape(x, s)", {{"s", integers({1, -1})}}).batches);
  EXPECT_FALSE(signature_of("n = Shape<end=1>(x) f = Cast<to=1>(n) y = Div(x, f)").batches);
}

TEST(Specializing, NamesTheNodeAndTheSizesThatClash) {
  const auto error_of = [](const std::string& nodes, const Tensor& x, const NamedTensors& weights) {
    return [=] { ModelText{nodes, {{"x", x}}, weights}.judge(); };
  };
  const NamedTensors filters = {{"w", noise({4, 3, 3, 3})}};
  EXPECT_TRUE(fails_with(error_of("y = Conv(x, w)", noise({1, 2, 8, 8}), filters),
                         {"Conv 'y'", "expected 3", "[1,2,8,8]"}));
  EXPECT_TRUE(fails_with(error_of("y = Conv(x, w)", noise({1, 3, 2, 8}), filters),
                         {"too small", "axis 2"}));
  EXPECT_TRUE(fails_with(error_of("y = Concat<axis=1>(x, w)", noise({4, 1, 3, 4}), filters),
                         {"[4,1,3,4]", "[4,3,3,3]"}));
  EXPECT_TRUE(fails_with(
      error_of(R"(y = Pad<mode="reflect">(x, p))", noise({5}), {{"p", integers({-4, 4})}}),
      {"crop too much"}));
}

}  // namespace
}  // namespace convserve::test
