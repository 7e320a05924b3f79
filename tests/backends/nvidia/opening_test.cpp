#include "base/text.h"
#include "runtime/devices.h"
#include "runtime/run.h"
#include "tests/support/forced_splits.h"
#include "tests/support/nvidia/simulated_library.h"

// What --devices and the --gpu-* settings make of simulated GPUs, some of them faulty.

namespace convserve::test {
namespace {

using enum SimulatedCuda::PeerFault;

class OpeningGpus : public testing::Test {
 protected:
  Devices open(DeviceOptions options) const {
    options.checks_gpus = false;
    options.gpu_library = &library;
    return Devices(options);
  }

  // Returns how many of CUDA's peer copies it made.
  static int64_t expect_right_when_sharded(const Devices& devices) {
    const int64_t before = SimulatedCuda::counts().peer_copies;
    const ModelText model = two_layers();
    const auto plan = split_plan(model, devices.all(), 4096);
    EXPECT_TRUE(is_close(run_to_end(plan, model.input_values())[0], model.judge()[0]));
    return SimulatedCuda::counts().peer_copies - before;
  }

  SimulatedLibrary library;
};

TEST_F(OpeningGpus, CudaMeansEveryGpuOrAnError) {
  library.count = 3;
  EXPECT_EQ(open({.devices = "cuda"}).all().back()->name(), "cuda:2");
  EXPECT_EQ(open({.devices = "cuda"}).all().size(), 3);
  EXPECT_TRUE(fails_with([&] { open({.devices = "cuda,cuda:1"}); }, {"stands alone"}));
  library.count = 0;
  EXPECT_TRUE(fails_with([&] { open({.devices = "cuda"}); }, {"shows no GPU"}));
  EXPECT_EQ(open({.devices = "auto"}).why_no_gpu(), "the driver shows no GPU");
}

TEST_F(OpeningGpus, RefusesAPrecisionThatTheCardLacks) {
  library.card = {"Tesla T4", 7, 5};
  EXPECT_EQ(open({.devices = "cuda", .precision = "fp16"}).all().size(), 2);
  EXPECT_TRUE(fails_with([&] { open({.devices = "cuda", .precision = "bf16"}); },
                         {"cuda:0", "Tesla T4", "bf16 needs 8.0"}));
}

TEST_F(OpeningGpus, CopiesDirectlyBetweenSoundPeers) {
  const Devices devices = open({.devices = "cuda:0,cuda:1,cuda:1"});
  EXPECT_TRUE(devices.warnings().empty());
  EXPECT_GT(expect_right_when_sharded(devices), 0);
}

TEST_F(OpeningGpus, StagesThroughTheHostBetweenPeersThatCorruptData) {
  for (const auto fault : {LosesWrites, CorruptsPitchedRows}) {
    for (const auto& [from, to] : {std::pair{0, 1}, {1, 0}}) {
      SimulatedCuda::set_peer_fault(simulated_index(from), simulated_index(to), fault);
      SimulatedCuda::set_peer_fault(simulated_index(to), simulated_index(from), None);
      const Devices devices = open({.devices = "cuda"});
      EXPECT_EQ(join(devices.warnings()),
                text("a copy from cuda:{} to cuda:{} corrupted its data, so copies between cuda:0 "
                     "and cuda:1 are staged through the host",
                     from, to));
      EXPECT_EQ(expect_right_when_sharded(devices), 0);
    }
  }
}

TEST_F(OpeningGpus, StagesOnlyForThePairThatIsAtFault) {
  library.count = 3;
  SimulatedCuda::set_peer_fault(simulated_index(2), simulated_index(1), LosesWrites);
  const Devices devices = open({.devices = "cuda"});
  EXPECT_EQ(devices.warnings().size(), 1);
  EXPECT_GT(expect_right_when_sharded(devices), 0);
}

TEST_F(OpeningGpus, RefusesPeersThatCorruptDataEitherWay) {
  SimulatedCuda::set_peer_fault(simulated_index(0), simulated_index(1), LosesWrites);
  library.can_stage = false;
  EXPECT_TRUE(fails_with([&] { open({.devices = "cuda"}); }, {"even through the host"}));
}

TEST_F(OpeningGpus, SaysWhatTheMachineLacks) {
  SimulatedCuda::set_peer_fault(simulated_index(1), simulated_index(0), NoAccess);
  EXPECT_TRUE(join(open({.devices = "cuda"}).warnings()).contains("have no peer access"));
  library.card.has_memory_pool = false;
  EXPECT_TRUE(join(open({.devices = "cuda:1"}).warnings()).contains("cuda:1 has no memory pool"));
}

TEST_F(OpeningGpus, MakesNoPeerCopyIfToldNotTo) {
  const Devices devices = open({.devices = "cuda", .gpu = {.uses_peer_copies = false}});
  expect_right_when_sharded(devices);
  EXPECT_EQ(SimulatedCuda::counts().peer_copies, 0);
}

TEST_F(OpeningGpus, StallsForNoAllocationUnlessThePoolIsOff) {
  expect_right_when_sharded(open({.devices = "cuda"}));
  EXPECT_EQ(SimulatedCuda::counts().stalls, 0);
  open({.devices = "cuda:0"}).all()[0]->release_idle_memory();
  EXPECT_EQ(SimulatedCuda::counts().pool_trims, 1);
  expect_right_when_sharded(open({.devices = "cuda", .gpu = {.uses_memory_pool = false}}));
  EXPECT_GT(SimulatedCuda::counts().stalls, 0);
}

TEST_F(OpeningGpus, ReplaysGraphsUnlessTheyAreOff) {
  const ModelText model = two_layers();
  for (const bool uses_graphs : {false, true}) {
    const Devices devices = open({.devices = "cuda:0", .gpu = {.uses_graphs = uses_graphs}});
    const auto plan = std::make_shared<const Plan>(model.plan(*devices.all()[0]));
    for (int request = 0; request < 3; ++request) {
      EXPECT_TRUE(is_close(run_to_end(plan, model.input_values())[0], model.judge()[0]));
    }
    EXPECT_EQ(SimulatedCuda::counts().graph_launches, uses_graphs ? 2 : 0);
  }
}

TEST_F(OpeningGpus, FollowsTheLayoutSetting) {
  const auto steps = [&](const std::string& layout) {
    const Devices devices = open({.devices = "cuda:0", .gpu = {.layout = layout}});
    return two_layers().plan(*devices.all()[0]).steps.size();
  };
  EXPECT_EQ(steps("auto"), 2);
  EXPECT_EQ(steps("nchw"), 2);
  EXPECT_EQ(steps("nhwc"), 4);
}

TEST_F(OpeningGpus, KeepsPinnedMemoryWithinTheHostsBudget) {
  const auto budget = make_buffer_budget(1 << 20);
  {
    const Devices devices = open({.devices = "cuda", .host_buffers = budget});
    const ModelText model{"y = Relu(x)", {{"x", noise({1, 1, 512, 1024})}}};
    const Tensor want = model.run(*make_device("cpu"))[0];
    for (const std::vector<Device*>& chosen : {devices.all(), {devices.all()[0]}}) {
      const auto plan =
          std::make_shared<const Plan>(make_plan(model.optimized(), model.bound_inputs(), chosen));
      EXPECT_TRUE(is_close(run_to_end(plan, model.input_values())[0], want));
      EXPECT_GT(budget->used(), 0);
      EXPECT_EQ(budget->used(), SimulatedCuda::counts().pinned_bytes);
    }
  }
  {
    const Devices devices = open({.devices = "cuda", .host_buffers = budget});
    Claim requests(budget);
    requests.grow(Use::Messages, budget->limit() - budget->used());
    EXPECT_TRUE(fails_with([&] { two_layers(1000).run(*devices.all()[0]); },
                           {"pinned memory", "--max-queue-bytes"}));
    requests.release_all();
    expect_right_when_sharded(devices);
  }
  EXPECT_EQ(budget->used(), 0);
}

}  // namespace
}  // namespace convserve::test
