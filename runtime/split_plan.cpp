#include "runtime/split_plan.h"

#include <algorithm>
#include <numeric>

#include "backends/feeder.h"
#include "backends/view_copies.h"
#include "base/error.h"

namespace convserve {
namespace {

using Compute = SplitStep::Compute;
using Role = PassNode::Role;

struct KernelKey {
  Index numbers;
  bool serves_any_position = true;
};

KernelKey key_of(const Graph& graph, const Compute& step) {
  Index numbers = {static_cast<int64_t>(step.node)};
  const auto add = [&](const View& view) {
    numbers.append_range(view.shape());
    numbers.append_range(view.strides);
  };
  add(step.output.view);
  for (const std::optional<Place>& input : step.inputs) {
    if (input) add(input->view);
  }
  const std::optional<Index> phase =
      kernel_phase(graph.nodes[step.node].op, step.output.view.region,
                   step.inputs[0].value_or(Place{}).view.region);
  numbers.append_range(phase.value_or(Index{}));
  return {std::move(numbers), phase.has_value()};
}

std::shared_ptr<Kernel> compile(const Graph& graph, const Compute& step, Device& device) {
  const Node& node = graph.nodes[step.node];
  const Op op = step.is_partial ? partial_op(node.op) : node.op;
  KernelRequest request{.op = op, .inputs = {}, .output = step.output.view};
  for (const std::optional<Place>& input : step.inputs) {
    Operand& operand = request.inputs.emplace_back(Operand{.is_present = input.has_value()});
    if (!input) continue;
    operand.view = input->view;
    if (input->view.shape() == input->view.whole)
      operand.constant = graph.constant(input->constant);
  }
  return with_context(node.description(), [&] { return device.compile(request); });
}

// For each device, one step for each kernel that it needs.
std::vector<std::map<Index, Compute>> distinct_steps(const SplitSchedule& schedule,
                                                     size_t devices) {
  constexpr int64_t kMostKernelsForANode = 1 << 12;
  std::vector<std::map<Index, Compute>> distinct(devices);
  std::map<std::pair<size_t, ValueId>, int64_t> counts;
  const auto add = [&](const ScheduledPass& pass, const Band& band, size_t node) {
    const Role role = pass.nodes[node].role;
    if (role != Role::Compute && role != Role::Reduce) return;
    for (size_t panel = 0; panel < pass.panels; ++panel) {
      for (const SplitStep& step : steps_for(schedule, pass, panel, band, node)) {
        const auto* compute = std::get_if<Compute>(&step.action);
        if (compute == nullptr ||
            !distinct[step.device]
                 .try_emplace(key_of(schedule.graph, *compute).numbers, *compute)
                 .second)
          continue;
        if (++counts[{step.device, compute->node}] > kMostKernelsForANode) {
          fail(Code::ResourceExhausted,
               "{} has more than {} different bands at its borders; raise --device-memory-limit",
               schedule.graph.nodes[compute->node].description(), kMostKernelsForANode);
        }
      }
    }
  };
  for (const ScheduledPass& pass : schedule.passes) {
    for (const Survey::Example& example : pass.survey.examples) {
      for (const size_t node : example.nodes) add(pass, example.band, node);
    }
  }
  return distinct;
}

void compile_for_device(const SplitSchedule& schedule, const std::map<Index, Compute>& steps,
                        Device& device, SplitPlan::OnDevice& held) {
  const Graph& graph = schedule.graph;
  const auto place = [&](ValueId id) {
    if (const Tensor* constant = graph.constant(id))
      held.constants[id] = device.place_constant(*constant);
  };
  auto next = steps.begin();
  compile_each(device, steps.size(), [&](size_t /*number*/) {
    const auto& [key, step] = *next++;
    const std::shared_ptr<Kernel>& kernel = held.kernels[key] = compile(graph, step, device);
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (kernel->reads(i)) place(step.inputs[i].value_or(Place{}).constant);
    }
  });
  compile_each(device, schedule.passes.size(), [&](size_t pass) {
    for (const PassNode& node : schedule.passes[pass].nodes) {
      for (const Read& read : node.reads) {
        if (read.is_staged || is_plain_copy(graph.nodes[node.value].op)) place(read.value);
      }
    }
  });
}

// A node's kernels may differ from band to band; this names the one for its largest region.
std::string kernel_name(const SplitPlan& split, const std::vector<std::map<Index, Compute>>& steps,
                        ValueId node) {
  std::string name = "copy";
  int64_t largest = 0;
  for (size_t device = 0; device < steps.size(); ++device) {
    for (auto entry = steps[device].lower_bound({static_cast<int64_t>(node)});
         entry != steps[device].end() && entry->second.node == node; ++entry) {
      const int64_t elements = element_count(entry->second.output.view.shape());
      if (elements > largest) name = split.devices[device].kernels.at(entry->first)->name();
      largest = std::max(largest, elements);
    }
  }
  return name;
}

void summarize(SplitPlan& split, const std::vector<std::map<Index, Compute>>& steps,
               const Speed& speed, Plan& plan) {
  constexpr std::array kRoles = {"Load", "", "Exchange", "Save", ""};
  const Graph& graph = split.schedule.graph;
  for (const ScheduledPass& pass : split.schedule.passes) {
    double& seconds = split.pass_shares.emplace_back(1e-9);
    std::vector<size_t>& numbers = split.step_numbers.emplace_back();
    for (const PassNode& node : pass.nodes) {
      numbers.push_back(plan.steps.size());
      if (node.role == Role::Compute || node.role == Role::Reduce) {
        plan.steps.push_back(StepSummary::of(graph, node.value));
        plan.steps.back().kernel = kernel_name(split, steps, node.value);
        seconds += speed.seconds_for(graph, node.value);
      } else {
        plan.steps.push_back({.op = kRoles[std::to_underlying(node.role)],
                              .node = graph.nodes[node.value].name,
                              .kernel = "copy",
                              .output_shape = node.type.shape,
                              .dtype = node.type.dtype});
      }
    }
  }
  const double total = std::accumulate(split.pass_shares.begin(), split.pass_shares.end(), 0.0);
  for (double& share : split.pass_shares) share /= total;
}

// Rows come first, in the order that the first pass to meet the tensor takes them.
void set_orders(const SplitSchedule& schedule, Plan& plan) {
  for (auto pass = schedule.passes.rbegin(); pass != schedule.passes.rend(); ++pass) {
    for (const PassNode& node : pass->nodes) {
      if (!node.is_transfer()) continue;
      const Store& store = schedule.stores[node.store];
      AxisOrder order = with_first(row_major_order(node.type.shape.size()), node.axes.row);
      if (!order.empty() && node.type.shape[0] == 1) order = with_first(order, 0);
      if (store.kind == Store::Kind::Input) plan.input_orders[store.port] = order;
      if (store.kind == Store::Kind::Output) plan.output_orders[store.port] = order;
    }
  }
}

void find_revisited(const SplitSchedule& schedule, Plan& plan) {
  for (const Store& store : schedule.stores) {
    if (store.last_pass == store.first_pass && schedule.passes[store.first_pass].panels == 1)
      continue;
    if (store.kind == Store::Kind::Input) plan.revisited_inputs.push_back(store.port);
    if (store.kind == Store::Kind::Output) plan.revisited_outputs.push_back(store.port);
  }
}

}  // namespace

std::shared_ptr<Kernel> SplitPlan::kernel_for(const Compute& step, Device& device) const {
  const KernelKey key = key_of(schedule.graph, step);
  const auto& kernels = devices[step.output.device].kernels;
  const auto planned = kernels.find(key.numbers);
  if (planned != kernels.end()) {
    if (key.serves_any_position) return planned->second;
    std::shared_ptr<Kernel> kernel = compile(schedule.graph, step, device);
    if (kernel->scratch_bytes() <= planned->second->scratch_bytes()) return kernel;
  }
  fail(Code::Internal, "{} has a region that was not planned", descriptions[step.node]);
}

Plan compile_split(SplitSchedule schedule, Plan outline, const std::vector<Device*>& devices) {
  const auto split = std::make_shared<SplitPlan>(std::move(schedule));
  const Graph& graph = split->schedule.graph;
  split->totals = split->schedule.totals();
  split->devices.resize(devices.size());
  for (const Node& node : graph.nodes) split->descriptions.push_back(node.description());

  const std::vector<std::map<Index, Compute>> steps =
      distinct_steps(split->schedule, devices.size());
  for (size_t d = 0; d < devices.size(); ++d) {
    compile_for_device(split->schedule, steps[d], *devices[d], split->devices[d]);
  }

  for (size_t d = 0; d < devices.size(); ++d) {
    std::vector<const Kernel*> kernels;
    for (const auto& [key, kernel] : split->devices[d].kernels) kernels.push_back(kernel.get());
    outline.shares.emplace_back(devices[d], 0, split->schedule.arena_bytes(d))
        .count(kernels, split->devices[d].constants);
  }
  summarize(*split, steps, devices.front()->traits().speed, outline);
  set_orders(split->schedule, outline);
  find_revisited(split->schedule, outline);
  outline.split = split;
  return outline;
}

}  // namespace convserve
