#include "runtime/plan.h"

#include <algorithm>

#include "backends/reference/reference.h"
#include "base/error.h"
#include "base/text.h"
#include "graph/rewrites/quantized.h"
#include "graph/signature.h"
#include "io/spool.h"
#include "runtime/program.h"
#include "sharding/blocks.h"

namespace convserve {
namespace {

// A large run leaves this much of the limit to small ones, if it can.
int64_t headroom(const Device& device) { return device.memory().limit() / 8; }

// What running a request whole would take, known before any kernel is compiled.
struct WholeCost {
  int64_t weights = 0;
  int64_t arena = 0;
  // With the inputs and outputs.
  int64_t activations = 0;
  double seconds = 0;
  double longest_step = 0;
  double multiply_adds = 0;

  WholeCost(const Graph& graph, const Plan& outline, int64_t arena_bytes, const Device& device)
      : weights(weight_bytes(graph)), arena(arena_bytes), activations(arena_bytes) {
    for (const auto* types : {&outline.inputs, &outline.outputs}) {
      for (const TensorType& type : *types) activations += type.bytes();
    }
    for (ValueId id = 0; id < graph.nodes.size(); ++id) {
      const double step = device.traits().speed.seconds_for(graph, id);
      seconds += step;
      longest_step = std::max(longest_step, step);
      multiply_adds += convserve::multiply_adds(graph, id);
    }
  }

  // For one of `parts` equal parts of the batch.
  bool should_run_whole(const Device& device, int64_t parts = 1) const {
    return activations / parts <= device.traits().whole_run_bytes &&
           (activations - arena) / parts <= device.traits().whole_transfer_bytes &&
           weights + (activations / parts) <= device.memory().limit() - headroom(device) &&
           longest_step <= kLongestStepSeconds * static_cast<double>(parts);
  }
};

bool fits(const Plan& plan) {
  return std::ranges::all_of(plan.shares, [](const DeviceShare& share) {
    return share.bytes() <= share.device->memory().limit();
  });
}

void require_room_for_weights(const Graph& graph, int64_t bytes, const Device& device) {
  if (bytes <= device.memory().limit()) return;
  const Node* largest = graph.nodes.data();
  int64_t largest_bytes = 0;
  for (ValueId id = 0; id < graph.nodes.size(); ++id) {
    const ValueId weights = weights_of(graph, id);
    if (weights == kAbsent || graph.nodes[weights].type.bytes() <= largest_bytes) continue;
    largest = &graph.nodes[id];
    largest_bytes = graph.nodes[weights].type.bytes();
  }
  fail(Code::ResourceExhausted,
       "the weights and scratch alone need {} on {}, but the limit is {}: {} has {} of weights. "
       "Raise --device-memory-limit",
       format_bytes(bytes), device.name(), format_bytes(device.memory().limit()),
       largest->description(), format_bytes(largest_bytes));
}

// Regions of different shapes may each want their own form of a layer's weights. None if those do
// not fit, but might without tiles.
std::optional<Plan> compile_within_limits(Schedule schedule, const Plan& outline,
                                          const std::vector<Device*>& devices) {
  const bool has_tiles = schedule.has_tiles();
  try {
    return compile_plan(std::move(schedule), outline, devices);
  } catch (const Error& error) {
    const auto is_empty = [](Device* device) { return device->memory().used() == 0; };
    if (error.code() != Code::DeviceFull || !std::ranges::all_of(devices, is_empty)) throw;
    if (has_tiles) return std::nullopt;
    fail(Code::ResourceExhausted,
         "the weights, in the forms that this shape's bands need, do not fit by themselves: {}",
         error.what());
  }
}

// Packed weights and scratch are known only once kernels are compiled. A schedule that leaves too
// little for them is made again: first without tiles, whose buffers are scratch, and then with
// less.
Plan plan_split(const Graph& graph, const Plan& outline, const std::vector<Device*>& devices,
                int64_t other_bytes, bool is_region) {
  const Device& tightest = **std::ranges::min_element(
      devices, {}, [](const Device* device) { return device->memory().limit(); });
  for (bool may_tile = true;;) {
    require_room_for_weights(graph, other_bytes, tightest);
    const int64_t most = tightest.memory().limit() - other_bytes;
    const SplitBudget budget{devices.size(), most - headroom(tightest), most, other_bytes, may_tile,
                             !is_region};
    std::optional<Plan> plan =
        compile_within_limits(schedule_split(graph, tightest, budget), outline, devices);
    if (plan && fits(*plan)) return std::move(*plan);
    if (!plan || !plan->tiled.empty()) {
      may_tile = false;
      continue;
    }
    for (const DeviceShare& share : plan->shares) {
      other_bytes = std::max(other_bytes, share.bytes() - share.scratch_offset);
    }
  }
}

Plan repeated(Plan plan, int64_t count) {
  plan.repeats = count;
  for (auto* types : {&plan.inputs, &plan.outputs}) {
    for (TensorType& type : *types) {
      if (type.shape.empty())
        reject("an output has no batch axis, so it cannot hold a result for each plane");
      type.shape[0] = checked_multiply(type.shape[0], count);
    }
  }
  for (auto* orders : {&plan.input_orders, &plan.output_orders}) {
    for (AxisOrder& order : *orders) order = with_first(order, 0);
  }
  return plan;
}

Plan plan_in_parts(const Graph& graph, std::vector<BoundInput> inputs,
                   const std::vector<Device*>& devices, const WholeCost& cost) {
  constexpr int64_t kLargestPart = 1 << 12;
  const int64_t batch = inputs[0].type.shape[0];
  int64_t part = devices.size() == 1 ? std::min(batch / 2, kLargestPart) : 1;
  while (part > 1 && (batch % part != 0 || !cost.should_run_whole(*devices[0], batch / part)))
    --part;
  for (BoundInput& input : inputs) input.type.shape[0] = part;
  return repeated(make_plan(graph, inputs, devices), batch / part);
}

Plan plan_series(const Graph& graph, std::vector<BoundInput> inputs,
                 const std::vector<Device*>& devices, Excerpt excerpt) {
  const int64_t count = inputs[0].type.shape[0];
  for (BoundInput& input : inputs) input.type.shape[0] = 1;
  excerpt.is_series = false;
  Plan plan = repeated(make_plan(graph, inputs, devices, /*batches=*/false, excerpt), count);
  plan.seconds *= static_cast<double>(count);
  plan.whole_multiply_adds *= static_cast<double>(count);
  return plan;
}

void compute_on_bytes(Graph& graph) {
  make_bytes_unsigned(graph);
  move_bytes(graph);
  tabulate_byte_functions(graph, reference::evaluate);
  shorten_quantized_chains(graph);
  fuse_epilogues(graph);
  absorb_quantization(graph);
  expand_quantization(graph, /*keeps_simple_ones=*/true);
}

bool have_one_batch_size(const std::vector<BoundInput>& inputs) {
  const int64_t batch = inputs[0].type.shape[0];
  return std::ranges::all_of(inputs,
                             [&](const BoundInput& input) { return input.type.shape[0] == batch; });
}

void record_cost(Plan& plan, const WholeCost& cost, bool is_region) {
  plan.whole_bytes = plan.is_split() ? cost.weights + cost.arena : plan.shares[0].bytes();
  plan.whole_multiply_adds = cost.multiply_adds;
  plan.seconds = cost.seconds / static_cast<double>(plan.shares.size());
  plan.longest_step_seconds = cost.longest_step / static_cast<double>(plan.repeats);
  if (is_region && cost.multiply_adds > 0) {
    plan.seconds *= plan.program->totals.multiply_adds / cost.multiply_adds;
  }
}

}  // namespace

StepSummary StepSummary::of(const Graph& graph, ValueId id) {
  const Node& node = graph.nodes[id];
  StepSummary summary{.op = std::string(name_of(node.op)),
                      .node = node.name,
                      .output_shape = node.type.shape,
                      .dtype = node.type.dtype,
                      .multiply_adds = convserve::multiply_adds(graph, id)};
  if (const Epilogue* epilogue = epilogue_of(node.op)) {
    for (const EpilogueStep& step : *epilogue) {
      summary.fused.emplace_back(std::visit([](const auto& op) { return op.name(); }, step));
    }
  }
  if (node.op.encodings && node.op.encodings->table) summary.fused.emplace_back(Lookup::kName);
  if (const auto* conv = graph.op<Conv>(id)) {
    summary.conv_class = conv->class_for(graph.nodes[node.inputs[0]].type.shape[1]);
  }
  return summary;
}

Plan Plan::outline(const Graph& graph, const std::vector<TensorType>& inputs) {
  Plan plan{.inputs = inputs};
  for (const TensorType& type : inputs) {
    plan.input_orders.push_back(row_major_order(type.shape.size()));
  }
  for (const Port& output : graph.outputs) {
    plan.outputs.push_back(graph.nodes[output.value].type);
    plan.output_orders.push_back(row_major_order(plan.outputs.back().shape.size()));
  }
  return plan;
}

std::vector<Device*> Plan::devices() const {
  std::vector<Device*> result;
  result.reserve(shares.size());
  for (const DeviceShare& share : shares) result.push_back(share.device);
  return result;
}

std::vector<TensorType> types_of(const std::vector<BoundInput>& inputs) {
  std::vector<TensorType> types;
  types.reserve(inputs.size());
  for (const BoundInput& input : inputs) types.push_back(input.type);
  return types;
}

int64_t spill_bytes_of(const Plan& plan, const std::function<bool(bool, size_t)>& is_spooled) {
  int64_t bytes = plan.program->totals.peak_spill_bytes;
  for (const bool is_input : {true, false}) {
    for (const size_t i : is_input ? plan.revisited_inputs : plan.revisited_outputs) {
      const int64_t part = (is_input ? plan.inputs : plan.outputs)[i].bytes() / plan.repeats;
      if (is_spooled(is_input, i)) bytes += Spool::bytes_beyond_memory(part);
    }
  }
  return bytes;
}

Graph resolve_for(const Device& device, const Graph& graph, const std::vector<BoundInput>& inputs,
                  const std::optional<Block>& block) {
  Graph resolved = specialize(graph, inputs, reference::evaluate);
  if (block) resolved = BlockGraph(std::move(resolved), block->output).cut(*block);
  const bool is_quantized =
      std::ranges::any_of(resolved.nodes, is_any_of<Quantize, Dequantize>, &Node::op);
  if (is_quantized && device.traits().computes_on_bytes) {
    compute_on_bytes(resolved);
  } else if (is_quantized) {
    expand_quantization(resolved, /*keeps_simple_ones=*/false);
  }
  fold_pads(resolved);
  nest_concats(resolved);
  fuse_epilogues(resolved);
  // On a CPU, the element-wise half of a normalisation can then join a tiled segment.
  if (device.traits().shares_host_memory) expose_statistics(resolved);
  round_activations(resolved, device.traits().convolution_dtype);
  return resolved;
}

Plan make_plan(const Graph& graph, const std::vector<BoundInput>& inputs,
               const std::vector<Device*>& devices, bool batches, const Excerpt& excerpt) {
  if (excerpt.is_series) return plan_series(graph, inputs, devices, excerpt);
  const bool is_region = excerpt.is_region;
  Device& device = *devices.front();
  const Graph resolved = resolve_for(device, graph, inputs, excerpt.block);
  const Plan outline = Plan::outline(resolved, types_of(inputs));
  const Schedule unsplit = schedule_whole(resolved, device);
  const WholeCost cost(resolved, outline, unsplit.arena_bytes(0), device);

  const int64_t batch = batches ? inputs[0].type.shape[0] : 0;
  const bool are_apart =
      batch > 1 && batch <= kLargestCheckedBatch && keeps_samples_apart(resolved, batch);

  const auto whole = [&]() -> std::optional<Plan> {
    if (cost.weights + cost.activations > device.memory().limit()) return std::nullopt;
    Plan plan = compile_plan(unsplit, outline, {&device});
    if (!fits(plan) && !plan.tiled.empty()) {
      // Every thread has buffers of its own, which together may take more than they save.
      plan = compile_plan(schedule_whole(resolved, device, /*may_tile=*/false), outline, {&device});
    }
    return fits(plan) ? std::optional(std::move(plan)) : std::nullopt;
  };
  const auto split = [&] {
    try {
      return (are_apart || batch > kLargestCheckedBatch) && have_one_batch_size(inputs)
                 ? plan_in_parts(graph, inputs, devices, cost)
                 : plan_split(resolved, outline, devices, cost.weights, is_region);
    } catch (const Error& error) {
      // Slow steps and a full device are better than a refusal.
      std::optional<Plan> plan = error.code() == Code::ResourceExhausted ? whole() : std::nullopt;
      if (!plan) throw;
      return std::move(*plan);
    }
  };
  std::optional<Plan> as_a_whole =
      devices.size() == 1 && !is_region && cost.should_run_whole(device) ? whole() : std::nullopt;
  Plan plan = as_a_whole ? std::move(*as_a_whole) : split();
  plan.keeps_samples_apart = are_apart;
  record_cost(plan, cost, is_region);
  return plan;
}

}  // namespace convserve
