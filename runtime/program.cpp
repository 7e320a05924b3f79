#include "runtime/program.h"

#include <algorithm>
#include <set>

namespace convserve {
namespace {

DeviceShare share_of(const DeviceProgram& held, int64_t activation_bytes) {
  DeviceShare share{held.device, 0, activation_bytes, activation_bytes};
  std::set<const PackedWeights*> counted = {nullptr};
  for (const auto& [node, constant] : held.constants) {
    if (counted.insert(constant.get()).second) share.weight_bytes += constant->bytes;
  }
  for (const Kernel* kernel : held.kernels) {
    share.arena_bytes = std::max(share.arena_bytes, activation_bytes + kernel->scratch_bytes());
    if (counted.insert(kernel->weights()).second) share.weight_bytes += kernel->weights()->bytes;
  }
  return share;
}

std::vector<double> pass_shares(const Schedule& schedule, const Speed& speed) {
  std::vector<double> shares;
  for (const Pass& pass : schedule.passes) {
    double& seconds = shares.emplace_back(1e-9);
    for (const Segment& segment : pass.segments) {
      seconds += segment.seconds(schedule.graph, pass, speed);
    }
    for (const PassNode& node : pass.nodes) {
      if (node.role == PassRole::Reduce) seconds += speed.seconds_for(schedule.graph, node.value);
    }
  }
  const double total = std::ranges::fold_left(shares, 0.0, std::plus{});
  for (double& share : shares) share /= total;
  return shares;
}

// Rows come first, in the order that the first banded pass to meet the tensor takes them.
void set_orders(const Schedule& schedule, Plan& plan) {
  for (const Pass& pass : schedule.passes | std::views::reverse) {
    for (const PassNode& node : pass.nodes) {
      if (!node.is_transfer()) continue;
      const Store& store = schedule.stores[node.store];
      AxisOrder order = with_first(row_major_order(node.type.shape.size()), node.axes.row);
      if (!order.empty() && node.type.shape[0] == 1) order = with_first(order, 0);
      if (store.kind == Store::Kind::Input) plan.input_orders[store.port] = order;
      if (store.kind == Store::Kind::Output) plan.output_orders[store.port] = order;
    }
  }
}

void find_revisited(const Schedule& schedule, Plan& plan) {
  for (const Store& store : schedule.stores) {
    if (store.last_pass == store.first_pass && schedule.passes[store.first_pass].panels == 1)
      continue;
    if (store.kind == Store::Kind::Input) plan.revisited_inputs.push_back(store.port);
    if (store.kind == Store::Kind::Output) plan.revisited_outputs.push_back(store.port);
  }
}

}  // namespace

void DeviceProgram::place_constant(const Graph& graph, ValueId id) {
  constants[id] = device->place_constant(*graph.constant(id));
}

Plan compile_plan(Schedule schedule, Plan outline, const std::vector<Device*>& devices) {
  const auto program = std::make_shared<Program>();
  Plan plan = std::move(outline);
  for (Device* device : devices) program->devices.push_back({device});
  for (size_t p = 0; p < schedule.passes.size(); ++p) {
    if (schedule.passes[p].is_banded()) {
      program->passes.emplace_back(
          compile_banded(schedule, schedule.passes[p], plan, program->devices));
    } else {
      program->passes.emplace_back(compile_whole(schedule, p, plan, program->devices.front()));
    }
  }
  for (size_t d = 0; d < devices.size(); ++d) {
    plan.shares.push_back(share_of(program->devices[d], schedule.arena_bytes(d)));
  }
  set_orders(schedule, plan);
  find_revisited(schedule, plan);
  plan.is_one_whole_pass = schedule.is_whole();
  program->totals = schedule.totals();
  program->pass_shares = pass_shares(schedule, devices.front()->traits().speed);
  // The graph may hold large folded constants, and a run of one whole pass never looks at it.
  program->schedule =
      plan.is_one_whole_pass ? Schedule{.stores = std::move(schedule.stores)} : std::move(schedule);
  plan.program = program;
  return plan;
}

}  // namespace convserve
