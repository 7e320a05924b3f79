#include <thread>

#include "backends/cpu/cpu_device.h"
#include "runtime/run.h"
#include "tests/support/forced_splits.h"
#include "tests/support/models.h"

namespace convserve::test {
namespace {

// One of each kind of kernel that has scratch memory or an epilogue.
ModelText mixed_net() {
  return {R"(a = Conv<pads=[1,1,1,1]>(x, stem) b = Conv<pads=[1,1,1,1]>(a, w, bias) c = Add(b, a)
             d = Conv<group=32, pads=[1,1,1,1]>(c, depthwise) e = HardSwish(d) f = Conv(e, point)
             g = InstanceNormalization(f, bias, bias) h = MaxPool<kernel_shape=[2,2], strides=[2,2]>(g)
             i = Sin(h) y = Softmax<axis=1>(i))",
          {{"x", noise({1, 3, 40, 44})}},
          {{"stem", noise({32, 3, 3, 3})},
           {"w", noise({32, 32, 3, 3})},
           {"bias", noise({32})},
           {"depthwise", noise({32, 1, 3, 3})},
           {"point", noise({32, 32, 1, 1})}}};
}

Tensor run_on(const std::shared_ptr<const Plan>& plan, const Tensor& x, int threads) {
  const Tensor y(plan->outputs[0]);
  const std::unique_ptr<Run> run = Run::start(plan, {{StoredTensor(x)}, {StoredTensor(y)}});
  plan->executors()->compute({0, threads}, [&](Team team) {
    while (run->poll({}) == Run::State::Ready) run->compute(0, team);
  });
  return y;
}

// Twenty-one threads are more than most machines that run this have cores.
void expect_runs_of_every_width_to_agree(const std::shared_ptr<const Plan>& plan,
                                         const ModelText& model) {
  std::vector<Tensor> inputs = {model.input_values()[0]};
  while (inputs.size() < 6) inputs.push_back(noise(inputs[0].shape()));
  std::vector<Tensor> alone;
  alone.reserve(inputs.size());
  for (const Tensor& x : inputs) alone.push_back(run_on(plan, x, 6));
  EXPECT_TRUE(is_close(alone[0], model.judge()[0], 1e-4));

  std::vector<std::jthread> callers;
  callers.reserve(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    callers.emplace_back([&, i] {
      for (int round = 0; round < 5; ++round)
        EXPECT_TRUE(run_on(plan, inputs[i], i + 1).bytes() == alone[i].bytes())
            << i + 1 << " threads";
    });
  }
}

TEST(SharedPlans, GiveTheSameBitsToRunsOfAnyWidthAtOnce) {
  const ModelText model = mixed_net();
  for (const cpu::Layers layers : {cpu::Layers::Fastest, cpu::Layers::OneDnn}) {
    const auto device = cpu::make_device("cpu", {.count = 6}, INT32_MAX, layers);
    expect_runs_of_every_width_to_agree(std::make_shared<Plan>(model.plan(*device)), model);
    expect_runs_of_every_width_to_agree(split_plan(model, {device.get()}, 1 << 17), model);
  }
}

}  // namespace
}  // namespace convserve::test
