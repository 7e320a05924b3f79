#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/text.h"
#include "io/spool.h"
#include "runtime/devices.h"
#include "runtime/program.h"
#include "runtime/run.h"
#include "tests/support/forced_splits.h"
#include "tests/support/host_gpu.h"
#include "tests/support/operator_cases.h"
#include "tests/support/random_models.h"
#include "tests/support/simulated_device.h"

namespace convserve::test {
namespace {

void count_features(const Program& plan, std::map<std::string, int>& counts) {
  const auto note = [&](const char* name, bool is_used) { counts[name] += is_used ? 1 : 0; };
  const auto has_store = [&](Store::Kind kind) {
    return std::ranges::contains(plan.schedule.stores, kind, &Store::kind);
  };
  const auto any_pass = [&](auto test) { return std::ranges::any_of(plan.schedule.passes, test); };
  note("bands", any_pass([](const ScheduledPass& pass) { return pass.survey.bands > 3; }));
  note("panels", any_pass([](const ScheduledPass& pass) { return pass.panels > 1; }));
  note("aliases", any_pass([](const Pass& pass) {
         return pass.is_banded() && std::ranges::any_of(pass.tasks, &Task::is_strided);
       }));
  note("halos", plan.totals.halo_bytes > 0);
  note("barriers", has_store(Store::Kind::Statistic));
  note("kept", has_store(Store::Kind::Kept));
  note("spilled", has_store(Store::Kind::Spilled));
}

// CONVSERVE_TEST_SEEDS=100000 makes a longer search.
TEST(SplitRuns, EqualWholeOnesOnRandomGraphsSizesDevicesAndLimits) {
  const char* wanted = std::getenv("CONVSERVE_TEST_SEEDS");
  const unsigned seeds = wanted != nullptr ? std::stoul(wanted) : 600;
  const std::unique_ptr<Device> cpu = make_device("cpu");
  std::map<std::string, int> counts;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    std::mt19937 engine(seed);
    const ModelText model = random_model(engine);
    const size_t count = std::array{1, 1, 2, 3, 5, 8}[engine() % 6];
    const int64_t bytes = int64_t{512} << (engine() % 13);
    SCOPED_TRACE(text("seed {}, {} devices, {} bytes, {}:{}", seed, count, bytes,
                      format_shape(model.inputs[0].second.shape()), model.nodes));
    const std::vector<Tensor> want = model.run(*cpu);
    const char* const usual = std::array{"hosted", "cpu", "hostedNhwc", "cpu"}[seed % 4];
    const Simulation simulation(count, seed % 16 == 0 ? "reference" : usual, seed);
    EXPECT_NO_THROW({
      const auto plan = split_plan(model, simulation.devices(), bytes);
      count_features(*plan->program, counts);
      const std::vector<Tensor> got = run_to_end(plan, model.input_values());
      for (size_t i = 0; i < want.size(); ++i) EXPECT_TRUE(is_seamless(got[i], want[i]));
    });
  }
  for (const auto& [feature, count] : counts) EXPECT_GE(count, 10) << feature;
}

TEST(SplitRuns, MixWholePassesWithBandedOnes) {
  const char* wanted = std::getenv("CONVSERVE_TEST_SEEDS");
  const unsigned seeds = wanted != nullptr ? std::stoul(wanted) : 300;
  const std::unique_ptr<Device> cpu = make_device("cpu");
  int mixed = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    std::mt19937 engine(seed);
    const ModelText model = random_model(engine);
    SCOPED_TRACE(text("seed {}:{}", seed, model.nodes));
    const Simulation simulation(1, seed % 2 == 0 ? "hosted" : "cpu", seed);
    const auto plan =
        split_plan(model, seed % 3 == 0 ? std::vector{cpu.get()} : simulation.devices(),
                   int64_t{1024} << (seed % 7), /*may_run_passes_whole=*/true);
    const std::vector<ScheduledPass>& passes = plan->program->schedule.passes;
    const auto banded = std::ranges::count_if(passes, &Pass::is_banded);
    if (banded == std::ssize(passes)) continue;
    mixed += banded > 0 ? 1 : 0;
    const std::vector<Tensor> want = model.run(*cpu);
    const std::vector<Tensor> got = run_to_end(plan, model.input_values());
    for (size_t i = 0; i < want.size(); ++i) EXPECT_TRUE(is_seamless(got[i], want[i]));
  }
  EXPECT_GE(mixed, 20);
}

void expect_sharding_on_a_gpu(unsigned seeds, const GpuSettings& settings = {}) {
  const std::unique_ptr<Device> cpu = make_device("cpu");
  const Devices gpus({.devices = "cuda:0,cuda:0,cuda:0", .gpu = settings, .checks_gpus = false});
  for (unsigned seed = 0; seed < seeds; ++seed) {
    std::mt19937 engine(seed);
    const ModelText model = random_model(engine);
    SCOPED_TRACE(text("seed {}:{}", seed, model.nodes));
    const std::vector<Tensor> want = model.run(*cpu);
    const std::vector<Tensor> got =
        run_to_end(split_plan(model, gpus.all(), 1 << 15), model.input_values());
    for (size_t i = 0; i < want.size(); ++i) EXPECT_TRUE(is_seamless(got[i], want[i]));
  }
}

TEST(OnAGpu, ShardsRandomGraphs) {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  expect_sharding_on_a_gpu(100);
  expect_sharding_on_a_gpu(40, {.layout = "nhwc"});
  expect_sharding_on_a_gpu(20, {.uses_peer_copies = false});
}

// Short enough for compute-sanitizer.
TEST(OnAGpu, ShardsAFewRandomGraphs) {
  if (!why_no_gpu().empty()) GTEST_SKIP() << why_no_gpu();
  expect_sharding_on_a_gpu(4);
}

TEST(SplitRuns, GiveEveryOperatorsResult) {
  unsigned seed = 0;
  for (const OperatorCase& test_case : operator_cases()) {
    SCOPED_TRACE(test_case.model.nodes);
    const Simulation simulation(1 + (seed % 3), "cpu", seed);
    ++seed;
    const std::vector<Tensor> want = test_case.model.judge();
    const std::vector<Tensor> got = run_to_end(
        split_plan(test_case.model, simulation.devices(), 64), test_case.model.input_values());
    for (size_t i = 0; i < want.size(); ++i) EXPECT_TRUE(is_close(got[i], want[i]));
  }
}

class Splitting : public testing::Test {
 protected:
  Schedule schedule(int64_t height, int64_t width, size_t devices, int64_t bytes,
                    bool may_tile = true) const {
    return schedule_split(
        resolve_for(*cpu, unet.optimized(), {{.type = {DType::Float32, {1, 3, height, width}}}}),
        *cpu,
        {.devices = devices, .preferred_bytes = bytes, .most_bytes = bytes, .may_tile = may_tile});
  }

  // Calls `function` with every step of the run, in order.
  template <class Function>
  static void walk(const Schedule& schedule, const Function& function) {
    for (const ScheduledPass& pass : schedule.passes) {
      for (size_t panel = 0; panel < pass.panels; ++panel) {
        for (BandCursor cursor(pass, pass.band_rows); cursor.next();) {
          for (size_t node = 0; node < pass.nodes.size(); ++node) {
            for (const size_t segment : pass.nodes[node].segments) {
              std::ranges::for_each(steps_for(schedule, pass, panel, cursor.band(), node, segment),
                                    function);
            }
          }
        }
      }
    }
  }

  std::unique_ptr<Device> cpu = make_device("cpu");
  ModelText unet{
      "a = Conv<pads=[1,1,1,1]>(x, first) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a) "
      "b = Conv<pads=[3,3,3,3], dilations=[3,3]>(p, middle) u = ConvTranspose<strides=[2,2]>(b, "
      "up) "
      "c = Concat<axis=1>(a, u) y = Conv<pads=[1,1,1,1]>(c, last)",
      {{"x", noise({1, 3, 64, 48})}},
      {{"first", noise({8, 3, 3, 3})},
       {"middle", noise({8, 8, 3, 3})},
       {"up", noise({8, 8, 2, 2})},
       {"last", noise({2, 16, 3, 3})}}};
};

TEST_F(Splitting, ComputesEachElementOnceWhenABandFits) {
  const Schedule split = schedule(202, 150, 3, 100'000, /*may_tile=*/false);
  std::map<size_t, std::vector<int>> times;
  walk(split, [&](const SplitStep& step) {
    const auto* compute = std::get_if<SplitStep::Compute>(&step.action);
    if (compute == nullptr) return;
    const View& view = compute->output.view;
    std::vector<int>& counts = times[compute->segment];
    counts.resize(view.whole[2] * view.whole[3]);
    for_each_index({view.region[2], view.region[3]},
                   [&](const Index& i) { ++counts[(i[0] * view.whole[3]) + i[1]]; });
  });
  EXPECT_EQ(times.size(), 5);
  for (const auto& [node, counts] : times) EXPECT_EQ(std::ranges::count(counts, 1), counts.size());
}

TEST_F(Splitting, WritesStraightIntoAConcatButCopiesItsSkipConnection) {
  const Schedule split = schedule(1024, 512, 1, 1 << 21, /*may_tile=*/false);
  const Pass& pass = split.passes[0];
  const auto is_concat = [&](const PassNode& node) {
    return split.graph.op<Concat>(node.value) != nullptr || node.tasks.size() > 1;
  };
  ASSERT_EQ(std::ranges::count_if(pass.nodes, is_concat), 1);
  std::vector<std::string_view> writers;
  for (const size_t task : std::ranges::find_if(pass.nodes, is_concat)->tasks) {
    writers.push_back(name_of(pass.tasks[task].op));
  }
  EXPECT_EQ(writers, (std::vector<std::string_view>{"ConvTranspose", "Identity"}));
}

TEST_F(Splitting, CopiesIntoAConcatWhereThatAvoidsPanels) {
  const ModelText model{
      "a = Conv(x, up) b = Conv(a, down) c = Conv(x, other) d = Conv(c, down) "
      "y = Concat<axis=1>(b, d)",
      {{"x", noise({1, 8, 4, 1000})}},
      {{"up", noise({256, 8, 1, 1})},
       {"other", noise({256, 8, 1, 1})},
       {"down", noise({8, 256, 1, 1})}}};
  // Room for one row of a wide tensor, but not for two.
  const int64_t bytes = int64_t{256} * 1000 * 4 * 3 / 2;
  const Graph graph = resolve_for(*cpu, model.optimized(), model.bound_inputs());
  const SplitBudget budget{
      .preferred_bytes = bytes, .most_bytes = bytes, .may_run_passes_whole = false};
  EXPECT_EQ(schedule_split(graph, *cpu, budget).passes[0].panels, 1);
}

TEST_F(Splitting, TakesTheSameMemoryAndKernelsAtAnyHeight) {
  const Schedule low = schedule(1024, 512, 2, 1 << 20);
  const Schedule tall = schedule(102'400, 512, 2, 1 << 20);
  EXPECT_EQ(low.arena_bytes(0), tall.arena_bytes(0));
  EXPECT_EQ(low.passes[0].survey.examples.size(), tall.passes[0].survey.examples.size());
  EXPECT_EQ(100 * low.totals().halo_bytes, tall.totals().halo_bytes);
}

TEST_F(Splitting, SharesOneKernelAcrossAFilledBorder) {
  for (const std::string mode : {"constant", "edge"}) {
    const ModelText model{text(R"(y = Pad<mode="{}">(x, p))", mode),
                          {{"x", noise({1, 1, 6, 5})}},
                          {{"p", integers({0, 0, 0, 0, 0, 0, 1 << 17, 0})}}};
    EXPECT_LE(split_plan(model, {cpu.get()}, 512)->program->devices[0].kernels.size(), 4) << mode;
  }
}

TEST_F(Splitting, KeepsFewKernelsForAWideBorder) {
  for (const std::string mode : {"constant", "edge", "reflect", "wrap"}) {
    const ModelText model{text(R"(y = Pad<mode="{}">(x, p))", mode),
                          {{"x", noise({1, 1, 6, 5})}},
                          {{"p", integers({0, 0, 1 << 12, 0, 0, 0, 1 << 14, 0})}}};
    const auto plan = split_plan(model, {cpu.get()}, 512);
    EXPECT_LE(plan->program->devices[0].kernels.size(), 16) << mode;
    EXPECT_EQ(run_to_end(plan, model.input_values())[0].bytes(), model.judge()[0].bytes()) << mode;
  }
}

TEST_F(Splitting, RefusesABorderThatNeedsThousandsOfKernels) {
  const ModelText model{"y = Conv<pads=[1048576,0,0,0]>(x, w)",
                        {{"x", noise({1, 1, 6, 5})}},
                        {{"w", noise({1, 1, 2, 1})}}};
  const Graph graph = resolve_for(*cpu, model.optimized(), model.bound_inputs());
  EXPECT_TRUE(fails_with(
      [&] {
        compile_plan(schedule_split(graph, *cpu, {1, 1024, 1024}),
                     Plan::outline(graph, types_of(model.bound_inputs())), {cpu.get()});
      },
      {"Conv 'y'", "different bands"}));
}

TEST_F(Splitting, MakesNoBandLargerThanTheSteadyOne) {
  const Schedule split = schedule(1024, 512, 1, 1 << 21);
  for (const Survey::Rows& rows : split.passes[0].survey.rows) {
    EXPECT_LE(rows.fresh, split.passes[0].band_rows);
  }
}

TEST_F(Splitting, MakesAGpusTransfersSmallEnoughToOverlap) {
  const std::unique_ptr<Device> gpu = make_device("hosted");
  const ModelText model{"y = Relu(x)", {{"x", noise({1, 1, 1, 1})}}};
  const Graph graph =
      resolve_for(*gpu, model.optimized(), {{.type = {DType::Float32, {1, 4, 32768, 8192}}}});
  const Schedule split = schedule_split(graph, *gpu, {1, INT32_MAX, INT32_MAX});
  EXPECT_EQ(split.passes[0].band_rows * 4 * 8192 * 4, 32 << 20);
}

TEST_F(Splitting, RepeatsOnlyThePanelsOverlapWhenARowIsTooWide) {
  const Schedule split = schedule(64, 100'000, 1, 1 << 22);
  EXPECT_GT(split.passes[0].panels, 1);
  const double ratio =
      split.totals().multiply_adds / schedule(64, 100'000, 1, 1 << 30).totals().multiply_adds;
  EXPECT_GT(ratio, 1);
  EXPECT_LT(ratio, 1.01);
}

TEST_F(Splitting, UsesTheMemoryAndTheHalosThatItPlanned) {
  const Simulation simulation(2, "reference", 1);
  const auto plan = split_plan(unet, simulation.devices(), 60'000);
  const Tensor output(plan->outputs[0]);
  const std::unique_ptr<convserve::Run> run =
      convserve::Run::start(plan, {{StoredTensor(unet.inputs[0].second)}, {StoredTensor(output)}});
  for (double before = 0; take_turn(*run, 0); before = run->progress()) {
    EXPECT_GE(run->progress(), before);
  }
  EXPECT_EQ(run->halo_bytes(), plan->program->totals.halo_bytes);
  for (size_t d = 0; d < 2; ++d) {
    EXPECT_EQ(simulation.devices()[d]->memory().peak(), plan->shares[d].bytes());
    EXPECT_GT(simulation.bytes_touched(d), plan->shares[d].arena_bytes - 64);
  }
}

// Waits come in fours on two devices: each reader's for the owner, then each owner's for the
// reader.
TEST_F(Splitting, GoesWrongInTheSimulationWithoutEitherKindOfWait) {
  const Tensor want = unet.run(*cpu)[0];
  for (const int64_t kind : {0, 1}) {
    int wrong = 0;
    for (unsigned seed = 0; seed < 5; ++seed) {
      Simulation simulation(2, "cpu", seed);
      simulation.drop_waits([&](int64_t number) { return number / 2 % 2 == kind; });
      const auto plan = split_plan(unet, simulation.devices(), 60'000);
      wrong += is_seamless(run_to_end(plan, unet.input_values())[0], want) ? 0 : 1;
    }
    EXPECT_GE(wrong, 3) << kind;
  }
}

// The client sends a few rows only when the run waits.
TEST_F(Splitting, TakesSeveralBandsInATurnButOnlyThoseThatHaveArrived) {
  const ModelText model{"y = Conv<pads=[1,1,1,1]>(x, w)",
                        {{"x", noise({1, 1, 300, 50})}},
                        {{"w", noise({1, 1, 3, 3})}}};
  const Tensor& input = model.inputs[0].second;
  const std::span sent = std::as_bytes(std::span(input.bytes()));
  const Simulation simulation(2, "cpu", 1);
  const auto plan = split_plan(model, simulation.devices(), 4096);
  const int64_t bands = plan->program->schedule.passes[0].survey.bands;
  for (const int64_t chunk : {int64_t{200}, int64_t{7000}, input.type().bytes()}) {
    const auto spool = std::make_shared<Spool>(std::ssize(sent), SpillFolder{});
    const Tensor output(plan->outputs[0]);
    const auto run = convserve::Run::start(
        plan, {{StoredTensor(input.type(), row_major_order(4), spool)}, {StoredTensor(output)}});
    int64_t turns = 0;
    for (int64_t arrived = 0; run->poll({}) != convserve::Run::State::Done;) {
      if (run->poll({}) == convserve::Run::State::Ready) {
        turns += take_turn(*run, 1) ? 1 : 0;
        continue;
      }
      const int64_t length = std::min(chunk, std::ssize(sent) - arrived);
      spool->write(arrived, sent.subspan(arrived, length));
      spool->publish(arrived += length);
    }
    EXPECT_TRUE(is_seamless(output, model.judge()[0]));
    EXPECT_EQ(turns < bands / 2, chunk > 200) << turns << " turns for " << bands << " bands";
  }
}

TEST_F(Splitting, ReadsAStreamOnceInAWholePassThatUsesItInTwoWays) {
  const ModelText model{
      "t = Transpose<perm=[0,1,3,2]>(x) a = Conv(x, w) b = Conv(t, w) c = GlobalAveragePool(a) "
      "d = GlobalMaxPool(b) y = Add(c, d)",
      {{"x", noise({1, 3, 9, 7})}},
      {{"w", noise({4, 3, 2, 3})}}};
  const Tensor& input = model.inputs[0].second;
  const auto plan = split_plan(model, {cpu.get()}, 1 << 20, /*may_run_passes_whole=*/true);
  ASSERT_FALSE(plan->program->schedule.passes[0].is_banded());
  const auto spool = std::make_shared<Spool>(input.type().bytes(), SpillFolder{});
  spool->write(0, std::as_bytes(std::span(input.bytes())));
  spool->publish(input.type().bytes());
  const Tensor output(plan->outputs[0]);
  const auto run = convserve::Run::start(
      plan, {{StoredTensor(input.type(), row_major_order(4), spool)}, {StoredTensor(output)}});
  while (take_turn(*run, 1)) {
  }
  EXPECT_TRUE(is_seamless(output, model.judge()[0]));
}

TEST_F(Splitting, IsRefusedBySimulatedDevicesWithAnothersMemory) {
  const Simulation simulation(2, "cpu", 1);
  Device& first = *simulation.devices()[0];
  const Buffer theirs = simulation.devices()[1]->memory().allocate(64);
  const View view = View::row_major({DType::Float32, {16}});
  const Op relu = Unary{};
  const std::unique_ptr<Kernel> kernel = first.compile({relu, {{view}}, view});
  first.stream().launch({kernel.get(), {theirs.get()}, theirs.get()});
  EXPECT_TRUE(fails_with([&] { synchronize({&first}); }, {"not its own"}));
}

TEST_F(Splitting, GivesTheSameBitsEachTimeOnDevicesWithTheirOwnThreads) {
  unet.nodes += " n = InstanceNormalization(y, s, s) z = Tanh(n)";
  unet.weights.emplace_back("s", noise({2}));
  unet.outputs[0].first = "z";
  const Devices devices({.devices = "cpu:0,cpu:1,cpu:2", .threads = 2});
  const auto plan = split_plan(unet, devices.all(), 40'000);
  const Tensor first = run_to_end(plan, unet.input_values())[0];
  EXPECT_TRUE(is_seamless(first, unet.judge()[0]));
  for (int i = 0; i < 10; ++i)
    EXPECT_EQ(run_to_end(plan, unet.input_values())[0].bytes(), first.bytes());
}

TEST_F(Splitting, KeepsStatisticsExactWhenTheMeanDwarfsTheSpread) {
  std::vector<double> values = noise({20000}).reals();
  for (double& value : values) value += 1000;
  const ModelText model{"y = InstanceNormalization(x, s, s)",
                        {{"x", floats({1, 1, 200, 100}, values)}},
                        {{"s", filled({1}, 1)}}};
  const Simulation simulation(3, "cpu", 1);
  const auto plan = split_plan(model, simulation.devices(), 4096);
  EXPECT_TRUE(is_seamless(run_to_end(plan, model.input_values())[0], model.judge()[0]));
}

TEST_F(Splitting, TakesAWindowOverTheWholeImageAsGlobalPooling) {
  const ModelText model{
      "a = MaxPool<kernel_shape=[90,70]>(x) b = AveragePool<kernel_shape=[90,70]>(x) y = Add(a, b)",
      {{"x", noise({2, 3, 90, 70})}}};
  const Simulation simulation(2, "cpu", 1);
  const auto plan = split_plan(model, simulation.devices(), 4096);
  EXPECT_LE(plan->shares[0].scratch_offset, 4096);
  EXPECT_TRUE(is_seamless(run_to_end(plan, model.input_values())[0], model.judge()[0]));
}

TEST_F(Splitting, StreamsEachBranchOfADetectorsHead) {
  unet.nodes +=
      " q = MaxPool<kernel_shape=[2,2], strides=[2,2]>(y) f = Reshape(y, flat) "
      "g = Reshape(q, flat) z = Concat<axis=2>(f, g)";
  unet.weights.emplace_back("flat", integers({0, 0, -1}));
  unet.outputs[0].first = "z";
  EXPECT_EQ(schedule(8192, 512, 1, 1 << 21).totals().spill_bytes, int64_t{8192} * 512 * 2 * 5);
}

TEST_F(Splitting, SplitsNormsPoolsSignalsAndVolumesInFarLessThanTheirSize) {
  const std::vector<std::pair<std::string, Shape>> cases = {
      {"r = Reshape(x, groups) n = InstanceNormalization(r, s, s) h = Shape(x) y = Reshape(n, h)",
       {1, 4, 3001, 2003}},
      {"y = AveragePool<kernel_shape=[9], strides=[2]>(x)", {1, 4, 10'000'019}},
      {"y = AveragePool<kernel_shape=[1000,500], strides=[1000,500]>(x)", {1, 4, 6000, 3000}},
      {"y = MaxPool<kernel_shape=[3,3,3]>(x)", {1, 4, 701, 97, 89}},
      {"t = Transpose<perm=[0,3,1,2]>(x) y = GlobalAveragePool(t)", {1, 3001, 2003, 4}}};
  for (const auto& [nodes, shape] : cases) {
    const ModelText model{nodes,
                          {{"x", noise(Shape(shape.size(), 1))}},
                          {{"groups", integers({0, 2, -1})}, {"s", noise({2})}}};
    const Graph graph = resolve_for(*cpu, model.optimized(), {{.type = {DType::Float32, shape}}});
    const Schedule split = schedule_split(graph, *cpu, {1, 1 << 20, 1 << 20});
    EXPECT_EQ(split.totals().spill_bytes, 0) << nodes;
    for (const ScheduledPass& pass : split.passes) EXPECT_EQ(pass.panels, 1) << nodes;
  }
}

}  // namespace
}  // namespace convserve::test
