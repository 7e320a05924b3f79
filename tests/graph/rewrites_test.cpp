#include "graph/rewrites/rewrites.h"

#include <cstdlib>

#include "base/text.h"
#include "graph/rewrites/tail.h"
#include "tests/support/operator_cases.h"
#include "tests/support/random_models.h"

namespace convserve::test {
namespace {

// Values are near 1, but a result may cancel to nothing, and is then only their rounding.
Tensor beside_a_one(const Tensor& result) {
  std::vector<double> values = result.reals();
  values.push_back(1);
  return floats({std::ssize(values)}, values);
}

// CONVSERVE_TEST_SEEDS=100000 makes a longer search.
TEST(Optimizing, ChangesNoResultOfARandomGraph) {
  const char* wanted = std::getenv("CONVSERVE_TEST_SEEDS");
  const unsigned seeds = wanted != nullptr ? std::stoul(wanted) : 400;
  const std::unique_ptr<Device> cpu = make_device("cpu");
  for (unsigned seed = 0; seed < seeds; ++seed) {
    std::mt19937 engine(seed);
    const ModelText model = random_model(engine, /*most_elements=*/4000);
    SCOPED_TRACE(text("seed {}:{}", seed, model.nodes));
    const std::vector<Tensor> want = model.judge();
    const std::vector<Tensor> got = model.run(*cpu);
    for (size_t i = 0; i < want.size(); ++i) {
      EXPECT_EQ(got[i].type(), want[i].type());
      EXPECT_TRUE(is_close(beside_a_one(got[i]), beside_a_one(want[i]), 1e-4));
    }
  }
}

TEST(Optimizing, LeavesHugeAndSlowConstantsToTheRun) {
  std::string doublings = "v0 = Identity(k)";
  for (int i = 0; i < 45; ++i) doublings += text(" v{1} = Concat<axis=0>(v{0}, v{0})", i, i + 1);
  const ModelText huge{
      doublings + " y = Add(x, v45)", {{"x", counting({1})}}, {{"k", counting({1})}}};
  Graph graph = huge.import();
  int64_t bytes = 0;
  fold_constants(graph, [&](const Op&, const std::vector<const Tensor*>&, TensorType type) {
    bytes += type.bytes();
    return Tensor(std::move(type));
  });
  EXPECT_LE(bytes, (int64_t{1} << 30) + 128);

  const ModelText slow{"e = Expand(k, s) p = MatMul(e, e) y = Add(x, p)",
                       {{"x", counting({1})}},
                       {{"k", counting({1})}, {"s", integers({500, 500})}}};
  EXPECT_TRUE(std::ranges::any_of(slow.optimized().nodes, is_any_of<MatMul>, &Node::op));
}

// The steps of a model on x [1,8,7,6], whose result must be that of the graph as it was exported.
std::vector<std::string> steps_of(const std::string& nodes) {
  const ModelText model{nodes,
                        {{"x", noise({1, 8, 7, 6})}},
                        {{"w", noise({8, 8, 3, 3})},
                         {"point", noise({8, 8, 1, 1})},
                         {"row", noise({8, 8, 1, 3})},
                         {"column", noise({8, 8, 3, 1})},
                         {"each", noise({8, 1, 3, 3})},
                         {"g", noise({8})},
                         {"v", counting({8})},
                         {"shift", noise({8, 1, 1})},
                         {"three", filled({}, 3)},
                         {"six", filled({}, 6)},
                         {"zero", filled({}, 0)}}};
  const std::unique_ptr<Device> cpu = make_device("cpu");
  EXPECT_TRUE(is_close(model.run(*cpu)[0], model.judge()[0])) << nodes;
  return computed_steps(model.plan(*cpu));
}

using Steps = std::vector<std::string>;

TEST(Optimizing, MergesTheBranchesOfASumIntoOneFilter) {
  const std::string square = "a = Conv<pads=[1,1,1,1]>(x, w, g) ";
  EXPECT_EQ(steps_of(square + "b = Conv(x, point) n = BatchNormalization(x, g, g, g, v) "
                              "s = Add(b, n) t = Add(s, a) u = Add(zero, t) y = Add(u, shift)"),
            Steps{"Conv"});
  EXPECT_EQ(steps_of(square + "b = Conv<pads=[0,1,0,1]>(x, row) y = Add(a, b)"), Steps{"Conv"});
  EXPECT_EQ(
      steps_of("a = Conv<pads=[1,0,1,2], strides=[2,2]>(x, w) b = Conv<strides=[2,2]>(x, point) "
               "y = Add(a, b)"),
      Steps{"Conv"});
  EXPECT_EQ(steps_of("a = Conv<pads=[1,1,1,1], group=8>(x, each) s = Add(x, a) "
                     "y = BatchNormalization(s, g, g, g, v)"),
            Steps{"Conv"});
}

TEST(Optimizing, KeepsApartTheBranchesThatOneFilterCannotHold) {
  const Steps two = {"Conv", "Conv+Add"};
  // A square around these two would carry a NaN to pixels that neither reads.
  EXPECT_EQ(
      steps_of(
          "a = Conv<pads=[0,1,0,1]>(x, row) b = Conv<pads=[1,0,1,0]>(x, column) y = Add(a, b)"),
      two);
  EXPECT_EQ(steps_of("a = Conv<pads=[1,1,1,1]>(x, w) b = Conv<pads=[2,2,2,2], dilations=[2,2]>(x, "
                     "w) y = Add(a, b)"),
            two);
  EXPECT_EQ(steps_of("a = Conv<pads=[1,1,1,1], group=8>(x, each) b = Conv(x, point) y = Add(a, b)"),
            two);
}

TEST(Optimizing, RecognisesActivationsThatAreSpelledOut) {
  const std::string clipped = "a = Add(x, three) c = Clip(a, zero, six) ";
  EXPECT_EQ(steps_of(clipped + "m = Mul(x, c) y = Div(m, six)"), Steps{"HardSwish"});
  EXPECT_EQ(steps_of(clipped + "d = Div(c, six) y = Mul(d, x)"), Steps{"HardSwish"});
  EXPECT_EQ(steps_of("h = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, h)"), Steps{"HardSwish"});
  EXPECT_EQ(steps_of("h = HardSigmoid(x) y = Mul(x, h)"), (Steps{"HardSigmoid", "Mul"}));
  EXPECT_EQ(steps_of("s = Softplus(x) t = Tanh(s) y = Mul(x, t)"), Steps{"Mish"});
}

TEST(Branches, FailOnlyWhereTheyAreTaken) {
  const auto squeezed = [](const std::string& test, int64_t length) {
    return ModelText{"s = Shape<end=1>(x) c = " + test + R"((s, one) y = If(c)
        <then_branch = a () => (float t) { t = Squeeze(x, zero) },
         else_branch = b () => (float e) { e = Neg(x) }>)",
                     {{"x", counting({length, 1})}},
                     {{"one", integers({1})}, {"zero", integers({0})}}};
  };
  const std::unique_ptr<Device> cpu = make_device("cpu");
  EXPECT_TRUE(is_close(squeezed("Equal", 1).run(*cpu)[0], floats({1}, {1})));
  EXPECT_TRUE(is_close(squeezed("Equal", 2).run(*cpu)[0], floats({2, 1}, {-1, -2})));
  EXPECT_TRUE(fails_with([&] { squeezed("Greater", 2).run(*cpu); }, {"Squeeze 't'", "[2,1]"}));
}

TEST(Tails, GiveTheirOperatorsResultsAfterAnyBackEnd) {
  for (const std::string back_end : {"cpu", "hosted"}) {
    const std::unique_ptr<Device> device = make_device(back_end);
    for (const auto& [name, model, expected] : tail_cases()) {
      Graph graph = model.optimized();
      EXPECT_TRUE(cut_tail(graph).has_value()) << name;
      EXPECT_TRUE(is_close(model.run(*device)[0], expected.value_or(Tensor{}))) << name;
    }
  }
}

TEST(Tails, LeaveToADeviceEachGroupOfLayersThatTheHostDoesNotInterrupt) {
  Graph graph =
      ModelText{
          "n = NonZero(x) f = Cast<to=1>(n) a = MatMul(f, w) r = Relu(a) b = MatMul(r, w) "
          "c = MatMul(r, w) s = Shape(b) d = Reshape(b, s) e = MatMul(d, w) "
          "g = Add(e, w) y = Mul(g, c)",
          {{"x", counting({2, 1})}},
          {{"w", counting({2, 2})}}}
          .optimized();
  Graph tail = cut_tail(graph).value_or(Graph{});
  std::vector<Graph> subnets;
  cut_subnets(tail, subnets);
  const auto steps_of = [](const Graph& part) {
    std::multiset<std::string> names;
    for (const Node& node : part.nodes) {
      if (!is_any_of<Input, Constant, ResultOf>(node.op)) names.emplace(name_of(node.op));
    }
    return join({names.begin(), names.end()});
  };
  ASSERT_EQ(subnets.size(), 2);
  EXPECT_EQ((std::set{steps_of(subnets[0]), steps_of(subnets[1])}),
            (std::set<std::string>{"Add, MatMul", "MatMul, MatMul, MatMul, Relu"}));
  EXPECT_EQ(steps_of(tail), "Cast, Mul, NonZero, Reshape, Shape, Subnet, Subnet");
}

}  // namespace
}  // namespace convserve::test
