#include "runtime/host_evaluator.h"

#include "backends/cpu/cpu_device.h"
#include "backends/reference/reference.h"
#include "runtime/program.h"
#include "runtime/run.h"

namespace convserve {
namespace {

constexpr int64_t kMostElementsForTheReference = 1024;

// Its callers account for their results. It is never destroyed, since their threads may outlast
// main().
Device& host() {
  static Device* const device = cpu::make_device("host", {}, INT64_MAX / 2).release();
  return *device;
}

std::shared_ptr<const Plan> plan_one_node(const Op& op, const std::vector<const Tensor*>& inputs,
                                          const TensorType& output) {
  Graph graph;
  std::vector<ValueId> operands;
  std::vector<TensorType> types;
  for (const Tensor* input : inputs) {
    operands.push_back(input != nullptr ? graph.add_input({.dtype = input->dtype()}) : kAbsent);
    if (input != nullptr) graph.nodes.back().type = types.emplace_back(input->type());
  }
  graph.outputs = {{.dtype = output.dtype, .value = graph.add(op, operands)}};
  graph.nodes.back().type = output;
  expose_statistics(graph);
  Plan outline = Plan::outline(graph, types);
  return std::make_shared<const Plan>(compile_plan(
      schedule_whole(std::move(graph), host(), /*may_tile=*/false), std::move(outline), {&host()}));
}

}  // namespace

Tensor evaluate_on_host(const Op& op, const std::vector<const Tensor*>& inputs, TensorType output) {
  const int64_t results = element_count(output.shape);
  const bool reads_little = is_any_of<Slice, Gather, GatherElements>(op);
  int64_t elements = results;
  RunTensors tensors;
  for (const Tensor* input : inputs) {
    if (input != nullptr && !reads_little) elements += input->size();
  }
  if (results == 0 || elements <= kMostElementsForTheReference) {
    return reference::evaluate(op, inputs, std::move(output));
  }
  for (const Tensor* input : inputs) {
    if (input != nullptr) tensors.inputs.emplace_back(*input);
  }
  const std::shared_ptr<const Plan> plan = plan_one_node(op, inputs, output);
  Tensor result(std::move(output));
  tensors.outputs.emplace_back(result);
  for (const auto run = Run::start(plan, std::move(tensors)); run->poll({}) != Run::State::Done;) {
    run->compute(plan->seconds, Team());
  }
  host().release_idle_memory();
  return result;
}

}  // namespace convserve
