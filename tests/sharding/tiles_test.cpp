#include <cstdlib>
#include <random>

#include "backends/cpu/cpu_device.h"
#include "base/text.h"
#include "runtime/program.h"
#include "runtime/run.h"
#include "sharding/band_fit.h"
#include "sharding/tile_cost.h"
#include "tests/support/forced_splits.h"
#include "tests/support/quantized_models.h"
#include "tests/support/random_models.h"

namespace convserve::test {
namespace {

// A CPU whose arithmetic is said to cost nothing, so that even the smallest chain is tiled.
class EagerDevice : public Device {
 public:
  explicit EagerDevice(int threads)
      : EagerDevice(cpu::make_device("cpu", {.count = threads}, INT32_MAX)) {}

  Stream& stream() override { return cpu_->stream(); }
  Executors* executors() override { return cpu_->executors(); }
  Arrangement arrange(const KernelRequest& request) const override {
    return cpu_->arrange(request);
  }
  bool takes_strides(const KernelRequest& request) const override {
    return cpu_->takes_strides(request);
  }
  std::unique_ptr<Kernel> compile(const KernelRequest& request) override {
    return cpu_->compile(request);
  }

 private:
  explicit EagerDevice(std::unique_ptr<Device> cpu)
      : Device("eager", INT32_MAX, allocate_host_pages, eager(cpu->traits())),
        cpu_(std::move(cpu)) {}

  static DeviceTraits eager(DeviceTraits traits) {
    traits.speed = {1e18, 1e18};
    traits.cores.value().meeting_seconds = 1e-3;  // NOLINT(bugprone-unchecked-optional-access)
    return traits;
  }

  std::unique_ptr<Device> cpu_;
};

// Layers of the kinds that can be tiled, in any order, with channels enough for the tuned kernels.
class ChainBuilder {
 public:
  ChainBuilder(unsigned seed, Shape heights, Shape widths)
      : engine_(seed), heights_(std::move(heights)), widths_(std::move(widths)) {}

  ModelText build() && {
    model_.opset = 19;
    model_.inputs = {{"x", noise({pick({1, 1, 2}), channels_, pick(heights_), pick(widths_)})}};
    for (int64_t layers = pick({2, 3, 5}); layers > 0; --layers) last_ = layer();
    model_.outputs = {{last_, DType::Float32}};
    return model_;
  }

 private:
  int64_t pick(const Shape& choices) { return choices[engine_() % choices.size()]; }

  std::string constant(const Tensor& value) {
    return model_.weights.emplace_back(text("k{}", model_.weights.size()), value).first;
  }

  std::string node(const std::string& op, const std::vector<std::string>& inputs) {
    std::string name = text("v{}", ++nodes_);
    model_.nodes += text(" {} = {}({})", name, op, join(inputs));
    return name;
  }

  std::string convolution(const std::string& x, int64_t outputs, int64_t group, int64_t side,
                          int64_t stride = 1) {
    Tensor filters = noise({outputs, channels_ / group, side, side});
    for (float& weight : filters.elements<float>()) weight /= static_cast<float>(side);
    const int64_t dilation = pick({1, 1, 1, 2});
    channels_ = outputs;
    return node(
        text("Conv<group={}, strides=[{},1], dilations=[{},1], pads={}>", group, stride, dilation,
             format_shape({side / 2 * dilation, side / 2, side / 2 * dilation, side / 2})),
        {x, constant(filters), constant(noise({outputs}))});
  }

  std::string layer() {
    const int64_t channels = channels_;
    switch (engine_() % 13) {
      case 0:
      case 1: return node("HardSwish", {convolution(last_, pick({16, 40, 128}), 1, 1)});
      case 2:
      case 3: return convolution(last_, channels, channels, pick({1, 3, 5}), pick({1, 1, 2}));
      case 4: return node("Relu", {convolution(last_, 16, 1, 3, pick({1, 1, 2}))});
      case 5: return node("Add", {last_, convolution(last_, channels, channels / 4, 3)});
      case 6: return node("MaxPool<kernel_shape=[3,1], pads=[1,0,1,0], strides=[2,1]>", {last_});
      case 7:
        return node(text(R"(Pad<mode="{}">)",
                         std::array{"reflect", "edge", "constant", "wrap"}[engine_() % 4]),
                    {last_, constant(integers({0, 0, pick({0, 2}), 0, 0, 0, pick({1, 3}), 1}))});
      case 8:
        return node(text(R"(Resize<mode="{}">)", pick({0, 1}) == 0 ? "nearest" : "linear"),
                    {last_, "", constant(floats({4}, {1, 1, pick({0, 1}) == 0 ? 2 : 1.3, 1}))});
      case 9: {
        const std::string other = convolution(last_, 8, 1, 1);
        channels_ += channels;
        return node("Concat<axis=1>", {node("Relu", {last_}), other});
      }
      case 10: return node("Mul", {last_, node("Sigmoid", {node("GlobalAveragePool", {last_})})});
      case 11: {
        const int64_t axis = pick({2, 3});
        const std::string smaller =
            node(text("MaxPool<kernel_shape=[1,1], strides={}>", axis == 2 ? "[2,1]" : "[1,2]"),
                 {last_});
        std::vector parts = {node("Relu", {last_}), smaller};
        if (pick({0, 1}) == 0) std::ranges::reverse(parts);
        return node(text("Concat<axis={}>", axis), parts);
      }
      default: {
        const std::string scale = constant(noise({channels}));
        return node("Relu", {node("BatchNormalization",
                                  {last_, scale, scale, scale, constant(counting({channels}))})});
      }
    }
  }

  std::mt19937 engine_;
  Shape heights_;
  Shape widths_;
  ModelText model_;
  std::string last_ = "x";
  int64_t channels_ = 16;
  int nodes_ = 0;
};

// One thread goes from tile to tile, and several each start with a lead-in.
std::vector<Tensor> run_on(const std::shared_ptr<const Plan>& plan, const ModelText& model,
                           int threads) {
  RunTensors tensors;
  for (const Tensor& input : model.input_values()) tensors.inputs.emplace_back(input);
  std::vector<Tensor> outputs;
  outputs.reserve(plan->outputs.size());
  for (const TensorType& type : plan->outputs) {
    tensors.outputs.emplace_back(outputs.emplace_back(type));
  }
  const std::unique_ptr<Run> run = Run::start(plan, std::move(tensors));
  plan->executors()->compute({0, threads}, [&](Team team) {
    while (run->poll({}) == Run::State::Ready) run->compute(0, team);
  });
  return outputs;
}

// The cost model cuts only wide images into panels, so this cuts any that the device can run.
std::shared_ptr<const Plan> in_narrow_panels(const ModelText& model, Schedule schedule,
                                             Device& device, int64_t width) {
  for (ScheduledPass& pass : schedule.passes) {
    for (Segment& segment : pass.segments) {
      std::optional<TileSize>& size = segment.tiles;
      if (!size || size->axis != TileAxis::Rows) continue;
      const int64_t chosen = std::exchange(size->width, width);
      if (pass.is_banded()
              ? !has_all_kernels(schedule, pass, device)
              : !cut_into_tiles(schedule.graph, pass, segment.whole_calls(pass), *size, device)) {
        size->width = chosen;
      }
    }
  }
  Plan outline = Plan::outline(schedule.graph, types_of(model.bound_inputs()));
  return std::make_shared<const Plan>(
      compile_plan(std::move(schedule), std::move(outline), {&device}));
}

// Returns how many segments were tiled along each axis, and how many in panels.
std::map<std::string_view, int> expect_tiles_to_change_nothing(
    unsigned usual_seeds, const std::function<ModelText(unsigned)>& make_model,
    bool is_banded = false) {
  const char* wanted = std::getenv("CONVSERVE_TEST_SEEDS");
  const unsigned seeds = wanted != nullptr ? std::stoul(wanted) : usual_seeds;
  std::map<std::string_view, int> segments;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    const ModelText model = make_model(seed);
    SCOPED_TRACE(text("seed {}:{}", seed, model.nodes));
    const int threads = std::array{2, 3, 7}[seed % 3];
    EagerDevice device(threads);
    Schedule schedule =
        is_banded
            ? split_plan(model, {&device}, int64_t{4096} << (seed % 7))->program->schedule
            : schedule_whole(resolve_for(device, model.optimized(), model.bound_inputs()), device);
    const auto plan =
        in_narrow_panels(model, std::move(schedule), device,
                         std::array<int64_t, 4>{INT64_MAX, INT64_MAX, 2, 5}[seed % 4]);
    for (const TiledSteps& tiled : plan->tiled) {
      ++segments[tiled.axis];
      segments["panels"] += tiled.panels > 1 ? 1 : 0;
    }
    if (plan->tiled.empty()) continue;
    const std::vector<Tensor> want = model.run(*make_device("onednn"));
    const std::vector<Tensor> alone = run_on(plan, model, 1);
    const std::vector<Tensor> together = run_on(plan, model, threads);
    for (size_t i = 0; i < want.size(); ++i) {
      EXPECT_TRUE(is_close(alone[i], want[i], 1e-4));
      EXPECT_TRUE(together[i].bytes() == alone[i].bytes());
    }
  }
  return segments;
}

TEST(Tiles, ChangeNoResultOfAChain) {
  std::map<std::string_view, int> segments = expect_tiles_to_change_nothing(
      300, [](unsigned seed) { return ChainBuilder(seed, {3, 9, 14, 21}, {4, 9}).build(); });
  EXPECT_GE(segments["rows"], 100);
  EXPECT_GE(segments["channels"], 5);
}

TEST(Tiles, ChangeNoResultOfALargerChainWholeOrInBands) {
  for (const bool is_banded : {false, true}) {
    std::map<std::string_view, int> segments = expect_tiles_to_change_nothing(
        200, [](unsigned seed) { return ChainBuilder(seed, {5, 23, 40}, {9, 16, 31}).build(); },
        is_banded);
    EXPECT_GE(segments["rows"], 40) << is_banded;
    EXPECT_GE(segments["panels"], 10) << is_banded;
  }
}

TEST(Tiles, ChangeNoResultOfARandomGraph) {
  const auto make_model = [](unsigned seed) {
    std::mt19937 engine(seed);
    return random_model(engine, /*most_elements=*/4000);
  };
  EXPECT_GE(expect_tiles_to_change_nothing(300, make_model)["rows"], 50);
  EXPECT_GE(expect_tiles_to_change_nothing(300, make_model, /*is_banded=*/true)["rows"], 20);
}

TEST(Tiles, ChangeNoResultOfAQuantizedBlock) {
  const auto make_model = [](unsigned seed) {
    QuantizedModel m({1 + (seed / 2 % 2), 16, seed % 3 == 0 ? 2 : 13, 8}, seed);
    const int64_t wide = m.pick({24, 128, 200});
    const int64_t side = m.pick({1, 1, 3});
    const std::string x = m.rounded("x");
    std::string y = m.rounded(m.node("Abs", {m.rounded(m.conv(x, {wide, 16, side, side}))}));
    y = m.rounded(m.conv(y, {wide, 1, 3, 3}, text(", group={}", wide)), DType::Int8,
                  m.pick({0, wide}));
    if (seed % 4 == 0) y = m.node("MaxPool<kernel_shape=[3,1], pads=[1,0,1,0]>", {y});
    return m.giving(
        m.rounded(m.node("Add", {m.rounded(m.conv(m.rounded(y), {16, wide, 1, 1})), x})));
  };
  EXPECT_GE(expect_tiles_to_change_nothing(60, make_model, /*is_banded=*/true)["rows"], 10);
  std::map<std::string_view, int> segments = expect_tiles_to_change_nothing(60, make_model);
  EXPECT_GE(segments["rows"], 20);
  EXPECT_GE(segments["channels"], 1);
}

TEST(Tiles, FillAllOfAConcatWhosePartsDifferInSize) {
  for (const int axis : {2, 3}) {
    const ModelText model{
        text("a = Conv(x, w) b = Conv<strides={}>(x, w) y = Concat<axis={}>(a, b)",
             axis == 2 ? "[2,1]" : "[1,2]", axis),
        {{"x", noise({1, 16, 12, 10})}},
        {{"w", noise({64, 16, 1, 1})}}};
    EagerDevice device(2);
    EXPECT_TRUE(is_close(model.run(device)[0], model.judge()[0])) << axis;
  }
}

TEST(Tiles, InterpolateInOneOrderWhateverTheirWidth) {
  const ModelText model{R"(a = Resize<mode="cubic">(x, , s) y = MaxPool<kernel_shape=[3,1]>(a))",
                        {{"x", noise({1, 8, 9, 4})}},
                        {{"s", floats({4}, {1, 1, 1.5, 1.5})}}};
  EagerDevice device(2);
  const Schedule schedule =
      schedule_whole(resolve_for(device, model.optimized(), model.bound_inputs()), device);
  const auto narrow = in_narrow_panels(model, schedule, device, 1);
  ASSERT_EQ(narrow->tiled.at(0).panels, 6);
  EXPECT_EQ(run_on(narrow, model, 1)[0].bytes(),
            run_on(in_narrow_panels(model, schedule, device, 6), model, 1)[0].bytes());
}

TEST(Tiles, KeepABlocksWideTensorsOutOfTheArena) {
  const ModelText block{
      "a = Conv(x, up) b = Conv<group=96, pads=[1,1,1,1]>(a, each) c = Conv(b, down) y = "
      "GlobalAveragePool(c)",
      {{"x", noise({1, 16, 112, 112})}},
      {{"up", noise({96, 16, 1, 1})},
       {"each", noise({96, 1, 3, 3})},
       {"down", noise({16, 96, 1, 1})}}};
  const std::unique_ptr<Device> device = cpu::make_device("cpu", {.count = 2}, INT32_MAX);
  const Plan plan = block.plan(*device);
  ASSERT_EQ(plan.tiled.size(), 1);
  EXPECT_EQ(plan.tiled[0].axis, "rows");
  // One of the two threads computes two of the first layer's rows again.
  EXPECT_DOUBLE_EQ(plan.tiled[0].repeated_multiply_adds, 2 * 112 * 96 * 16);
  EXPECT_LT(plan.shares[0].arena_bytes, 96 * 112 * 112 * 4);
}

TEST(Tiles, CutALargeImagesBandsIntoPanelsAndKeepNoWideRows) {
  const ModelText block{
      "a = Conv(x, up) b = Conv<group=96, pads=[1,1,1,1]>(a, each) y = Conv(b, down)",
      {{"x", noise({1, 16, 1, 1})}},
      {{"up", noise({96, 16, 1, 1})},
       {"each", noise({96, 1, 3, 3})},
       {"down", noise({16, 96, 1, 1})}}};
  const std::unique_ptr<Device> device = cpu::make_device("cpu", {.count = 2}, INT32_MAX);
  const Plan plan = make_plan(block.optimized(), {{.type = {DType::Float32, {1, 16, 4096, 4096}}}},
                              {device.get()});
  const ScheduledPass& pass = plan.program->schedule.passes.at(0);
  ASSERT_TRUE(pass.is_banded());
  ASSERT_EQ(plan.tiled.size(), 1);
  EXPECT_GT(plan.tiled[0].panels, 1);
  // What tiles repeat is not counted as the cost of splitting.
  EXPECT_DOUBLE_EQ(plan.program->totals.multiply_adds, plan.whole_multiply_adds);
  EXPECT_LT(plan.shares[0].arena_bytes, pass.band_rows * 4096 * 96 * 4 * 3 / 2);
}

// An expansion and a depthwise layer on a square map.
ChainOutline expansion(double side, double channels) {
  const double bytes = side * side * channels * 4;
  return {.steps = {{.seconds = bytes * 1e-10, .length = side, .pixels = side},
                    {.seconds = bytes * 2e-10,
                     .weight_bytes = channels * 64,
                     .length = side,
                     .pixels = side,
                     .lead_in = 2}},
          .buffers = {{bytes, side, 2}}};
}

TEST(TileCost, FitsTheTilesToTheCache) {
  const auto count = [](int64_t cache_bytes) {
    const CoreTraits cores{.threads = 2, .cache_bytes = cache_bytes};
    return std::lround(112 / choose_tiles(expansion(112, 96), cores).size.length);
  };
  EXPECT_GT(count(512 << 10), count(4 << 20));
  EXPECT_GE(count(4 << 20), 2);
  EXPECT_EQ(count(512 << 10) % 2, 0);
}

TEST(TileCost, CutsARowThatOverflowsTheCacheIntoPanels) {
  const auto width = [](double side) {
    ChainOutline chain = expansion(side, 96);
    chain.can_have_panels = true;
    chain.steps.back().column_halo = 2;
    return choose_tiles(chain, {.threads = 2, .cache_bytes = 512 << 10}).size.width;
  };
  EXPECT_GE(width(112), 112);
  EXPECT_LE(width(2048) * 96 * 4 * 3, 512 << 10);
}

TEST(TileCost, LeavesAloneAMapWithTooFewRowsForTheThreads) {
  const CoreTraits cores{.threads = 64, .cache_bytes = 1 << 20};
  EXPECT_EQ(choose_tiles(expansion(14, 2048), cores).seconds_saved, 0);
}

}  // namespace
}  // namespace convserve::test
