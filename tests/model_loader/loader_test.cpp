
#include "model_loader/model_loader.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

ModelText model_of(const std::string& nodes, int opset = 17) {
  return {nodes, {{"x", counting({1, 1, 2, 2})}}, {{"w", filled({2, 1, 1, 1}, 2)}}, opset};
}

testing::AssertionResult is_refused(const std::string& nodes,
                                    const std::vector<std::string>& phrases, int opset = 17) {
  return fails_with([&] { model_of(nodes, opset).import(); }, phrases);
}

TEST(Loader, ListsEveryProblemInOneMessage) {
  EXPECT_TRUE(is_refused(
      R"(a = Det(x) b = Det(a) c = com.example.Magic(b) d = Relu(c) e = Pad<mode="spiral">(d, w) y = Conv<strides=[0,1]>(e, w))",
      {"Det (2 nodes, the first 'a')", "com.example.Magic (1 node, 'c')", "Pad 'e': mode 'spiral'",
       "Conv 'y': strides"}));
}

TEST(Loader, NeverDropsAnAttributeOrAnOutput) {
  EXPECT_TRUE(is_refused("y = Relu<slope=2.0>(x)", {"Relu 'y'", "slope"}));
  EXPECT_TRUE(
      is_refused(R"(y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, w, w))",
                 {"tf_crop_and_resize"}));
  EXPECT_TRUE(is_refused("y = Dropout(x, w, w)", {"training"}));
  EXPECT_TRUE(is_refused("m, a, b, y, c = BatchNormalization(x, w, w, w, w)",
                         {"BatchNormalization 'm'", "output 3"}, 9));
  EXPECT_EQ(model_of("y, unused = MaxPool<kernel_shape=[2,2]>(x)").judge()[0].reals(),
            std::vector{4.0});
}

TEST(Loader, RefusesConvolutionsThatNoInputCouldRun) {
  EXPECT_TRUE(is_refused("y = Conv<group=3>(x, w)", {"group 3"}));
  EXPECT_TRUE(is_refused("y = Conv<kernel_shape=[3,3]>(x, w)", {"kernel_shape [3,3]"}));
  EXPECT_TRUE(is_refused("y = Conv<dilations=[1,1,1]>(x, w)", {"dilations"}));
  EXPECT_TRUE(is_refused(R"(y = Conv<pads=[1,1,1,1], auto_pad="SAME_UPPER">(x, w))", {"auto_pad"}));
}

TEST(Loader, TakesEveryOpsetFromSixToTheNewest) {
  for (int opset = 6; opset <= newest_opset(); ++opset) {
    EXPECT_EQ(
        model_of("c = Conv(x, w) r = Relu(c) y = GlobalAveragePool(r)", opset).judge()[0].reals(),
        (std::vector{5.0, 5.0}));
  }
  EXPECT_TRUE(is_refused("y = Relu(x)", {"opset 5"}, 5));
  EXPECT_TRUE(is_refused("y = Relu(x)", {"opsets 6 to"}, newest_opset() + 1));
  EXPECT_TRUE(is_refused("y = Gelu(x)", {"not part of opset 17"}));
}

TEST(Loader, SortsNodesAndNamesBrokenWiring) {
  EXPECT_EQ(model_of("y = Neg(a) a = GlobalMaxPool(x)").judge()[0].reals(), std::vector{-4.0});
  EXPECT_TRUE(is_refused("a = Add(x, y) y = Relu(a)", {"cycle"}));
  EXPECT_TRUE(is_refused("y = Add(x, nowhere)", {"'nowhere'"}));
  EXPECT_TRUE(is_refused("y = Relu(x) y = Neg(x)", {"defined twice"}));
}

TEST(Loader, RefusesGroupsAndIndicesThatDoNotFit) {
  const ModelText groups{"y = GroupNormalization<num_groups=2>(x, g, g)",
                         {{"x", counting({1, 3, 2})}},
                         {{"g", counting({3})}},
                         21};
  EXPECT_TRUE(fails_with([&] { groups.judge(); }, {"[3]", "[2,-1]"}));
  const ModelText indices{"y = GatherElements<axis=1>(x, i)",
                          {{"x", counting({2, 2})}},
                          {{"i", typed(DType::Int64, {1, 1}, {2})}}};
  EXPECT_TRUE(fails_with([&] { indices.judge(); }, {"index 2 is out of range"}));
}

TEST(Loader, SaysWhatAFileIsWhenItIsNoModel) {
  const std::string whole = model_of("y = Conv(x, w)").serialize();
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_TRUE(fails_with([&] { import_model(whole.substr(0, length), {}); },
                           {length == 0 ? "empty" : "cut short"}));
  }
  EXPECT_TRUE(fails_with([] { import_model("version https://git-lfs.github.com/spec/v1\n", {}); },
                         {"Git LFS"}));
  EXPECT_TRUE(fails_with([] { import_model("PK\x03\x04weights", {}); }, {"PyTorch"}));
}

}  // namespace
}  // namespace convserve::test
