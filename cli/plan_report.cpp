#include "cli/plan_report.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/table.h"
#include "repository/datatypes.h"
#include "runtime/program.h"

namespace convserve {
namespace {

using Json = nlohmann::ordered_json;
using Rows = std::vector<std::vector<std::string>>;

std::vector<Port> with_types(const std::vector<ServedTensor>& tensors,
                             const std::vector<TensorType>& types) {
  std::vector<Port> ports;
  for (const ServedTensor& tensor : tensors) {
    const size_t i = ports.size();
    ports.push_back(tensor.port);
    if (i < types.size()) ports.back().shape = types[i].shape;
  }
  return ports;
}

// What is worked out from a report.
struct Report : PlanReport {
  std::vector<Port> inputs() const { return with_types(model.served.inputs, plan.inputs); }

  // The sizes that a tail makes are known only once it has run.
  std::vector<Port> outputs() const {
    return with_types(model.served.outputs, model.tail ? std::vector<TensorType>{} : plan.outputs);
  }

  std::vector<std::string> tail_steps() const {
    std::vector<std::string> names;
    for (const Node& node : model.tail ? std::span(model.tail->nodes) : std::span<const Node>{}) {
      if (!is_any_of<Input, Constant, ResultOf>(node.op)) names.emplace_back(name_of(node.op));
    }
    return names;
  }

  // Over all parts of the batch.
  ScheduleTotals totals() const {
    if (plan.is_one_whole_pass) return {.multiply_adds = plan.whole_multiply_adds};
    ScheduleTotals all = plan.program->totals;
    all.multiply_adds *= static_cast<double>(plan.repeats);
    all.halo_bytes *= plan.repeats;
    all.spill_bytes *= plan.repeats;
    return all;
  }

  double work_ratio() const {
    return plan.whole_multiply_adds > 0 ? totals().multiply_adds / plan.whole_multiply_adds : 1;
  }

  // What neighbouring tiles both compute, as a share of the work.
  double tile_overlap() const {
    double repeated = 0;
    for (const TiledSteps& tiled : plan.tiled) repeated += tiled.repeated_multiply_adds;
    return repeated * static_cast<double>(plan.repeats) / std::max(plan.whole_multiply_adds, 1.0);
  }

  // For the step's row in the table.
  std::string tiles_of(size_t step) const {
    for (const TiledSteps& tiled : plan.tiled) {
      if (step == tiled.first) return text("{} by {}", tiled.tiles, tiled.axis);
      if (step > tiled.first && step < tiled.first + tiled.count) return "  |";
    }
    return "";
  }

  std::span<const ScheduledPass> passes() const { return plan.program->schedule.passes; }

  std::vector<const Node*> barriers() const {
    std::vector<const Node*> nodes;
    const Schedule& schedule = plan.program->schedule;
    for (size_t pass = 0; pass < schedule.passes.size(); ++pass) {
      for (const Store& store : schedule.stores) {
        if (store.kind != Store::Kind::Statistic || store.first_pass != pass) continue;
        nodes.push_back(&schedule.graph.nodes[store.value]);
      }
    }
    return nodes;
  }
};

void add_split(const Report& report, Json& json) {
  json["devices"] = json["passes"] = json["barriers"] = Json::array();
  for (const DeviceShare& share : report.plan.shares) {
    json["devices"].push_back({{"name", share.device->name()},
                               {"peak_bytes", share.bytes()},
                               {"weight_bytes", share.weight_bytes}});
  }
  for (const ScheduledPass& pass : report.passes()) {
    json["passes"].push_back({{"whole", !pass.is_banded()},
                              {"band_rows", pass.band_rows},
                              {"bands", pass.is_banded() ? pass.survey.bands : 1},
                              {"panels", pass.panels}});
  }
  for (const Node* node : report.barriers()) {
    json["barriers"].push_back({{"op", name_of(node->op)}, {"node", node->name}});
  }
  const ScheduleTotals totals = report.totals();
  json["batch_parts"] = report.plan.repeats;
  json["halo_bytes"] = totals.halo_bytes;
  json["spill_bytes"] = totals.spill_bytes;
  json["peak_spill_bytes"] = totals.peak_spill_bytes;
  json["work_ratio"] = report.work_ratio();
}

void add_tiles(const Report& report, Json& json) {
  json["tiled_segments"] = Json::array();
  for (const TiledSteps& tiled : report.plan.tiled) {
    json["tiled_segments"].push_back({{"first_step", tiled.first},
                                      {"steps", tiled.count},
                                      {"axis", tiled.axis},
                                      {"tiles", tiled.tiles},
                                      {"panels", tiled.panels},
                                      {"buffer_bytes", tiled.buffer_bytes},
                                      {"repeated_multiply_adds", tiled.repeated_multiply_adds}});
  }
  json["tile_overlap"] = report.tile_overlap();
}

std::string as_json(const Report& report) {
  const Plan& plan = report.plan;
  const auto tensors = [](const std::vector<Port>& ports) {
    Json list = Json::array();
    for (const Port& port : ports) {
      list.push_back({{"name", port.name},
                      {"datatype", datatype_of(port.dtype)},
                      {"shape", port.shape.value_or(Shape{})}});
    }
    return list;
  };
  Json steps = Json::array();
  for (const StepSummary& summary : plan.steps) {
    Json item = {{"op", summary.op},
                 {"node", summary.node},
                 {"kernel", summary.kernel},
                 {"fused", summary.fused},
                 {"type", name_of(summary.dtype)},
                 {"shape", summary.output_shape},
                 {"multiply_adds", summary.multiply_adds}};
    if (!summary.conv_class.empty()) item["class"] = summary.conv_class;
    if (!report.seconds.empty()) item["seconds"] = report.seconds[steps.size()];
    steps.push_back(item);
  }
  Json json = {{"inputs", tensors(report.inputs())},
               {"outputs", tensors(report.outputs())},
               {"steps", steps},
               {"tail", report.tail_steps()},
               {"multiply_adds", plan.whole_multiply_adds},
               {"whole_bytes", plan.whole_bytes}};
  add_split(report, json);
  add_tiles(report, json);
  if (!report.seconds.empty()) json["run_seconds"] = report.run_seconds;
  if (const std::optional<PlanReport::Job>& job = report.job) {
    json["preprocessing"] = job->preprocessing;
    json["disk_bytes"] = job->disk_bytes;
    json["estimated_seconds"] = job->seconds;
  }
  return json.dump(2, ' ', /*ensure_ascii=*/true) + "\n";
}

std::string step_table(const Report& report) {
  const bool is_timed = !report.seconds.empty();
  Rows rows = {{"step", "op", "class", "type", "output", "kernel", "tiles", "node"}};
  if (is_timed) rows[0].insert(rows[0].end() - 1, {"ms", "GFLOP/s"});
  for (size_t i = 0; i < report.plan.steps.size(); ++i) {
    const StepSummary& summary = report.plan.steps[i];
    std::vector<std::string> ops = {summary.op};
    ops.append_range(summary.fused);
    std::vector<std::string> row = {std::to_string(i),
                                    join(ops, "+"),
                                    summary.conv_class,
                                    std::string(name_of(summary.dtype)),
                                    format_shape(summary.output_shape),
                                    summary.kernel,
                                    report.tiles_of(i)};
    if (is_timed) {
      const double rate = 2 * summary.multiply_adds * static_cast<double>(report.plan.repeats) /
                          report.seconds[i] / 1e9;
      row.insert(row.end(),
                 {text("{:.3f}", report.seconds[i] * 1e3), rate > 0 ? text("{:.0f}", rate) : ""});
    }
    row.push_back(summary.node);
    rows.push_back(row);
  }
  return format_table(rows, is_timed ? "><<<<<<>><" : "><<<<<<<");
}

Rows split_rows(const Report& report) {
  const Plan& plan = report.plan;
  const ScheduleTotals totals = report.totals();
  Rows rows = {{"unsplit", format_bytes(plan.whole_bytes) + " on one device"}};
  if (plan.repeats > 1) rows.push_back({"batch", text("in {} parts, in turn", plan.repeats)});
  size_t number = 0;
  for (const ScheduledPass& pass : report.passes()) {
    rows.push_back(
        {text("pass {}", ++number),
         !pass.is_banded()
             ? "whole"
             : text("{} bands of {} rows{}", pass.survey.bands, pass.band_rows,
                    pass.panels > 1 ? text(", in each of {} panels", pass.panels) : "")});
  }
  for (const Node* node : report.barriers()) rows.push_back({"barrier", node->description()});
  rows.push_back({"halos", format_bytes(totals.halo_bytes) + " between devices"});
  rows.push_back({"spill", text("{} written, {} on disk at most", format_bytes(totals.spill_bytes),
                                format_bytes(totals.peak_spill_bytes))});
  rows.push_back({"work ratio", text("{:.3f}", report.work_ratio())});
  return rows;
}

std::string as_text(const Report& report) {
  const Plan& plan = report.plan;
  Rows totals;
  for (const auto& [role, ports] :
       {std::pair{"input", report.inputs()}, {"output", report.outputs()}}) {
    for (const Port& port : ports) {
      totals.push_back(
          {role, port.name + " " + format_type({port.dtype, port.shape.value_or(Shape{})})});
    }
  }
  if (report.model.tail) {
    const size_t subnets = report.model.subnets.size();
    totals.push_back(
        {"tail", text("{} more steps on the host{}", report.tail_steps().size(),
                      subnets > 0 ? text(", with {} subnets on the devices", subnets) : "")});
  }
  for (const DeviceShare& share : plan.shares) {
    totals.push_back(
        {"memory", text("{} on {}: {} of packed weights, {} of activations and scratch",
                        format_bytes(share.bytes()), share.device->name(),
                        format_bytes(share.weight_bytes), format_bytes(share.arena_bytes))});
  }
  if (plan.is_split()) totals.append_range(split_rows(report));
  if (!plan.tiled.empty()) {
    totals.push_back({"tiles", text("{} tiled segments, whose overlap adds {:.1f}% to the work",
                                    plan.tiled.size(), report.tile_overlap() * 100)});
  }
  totals.push_back({"work", text("{:.3f} billion multiply-adds", plan.whole_multiply_adds / 1e9)});
  if (!report.seconds.empty()) {
    totals.push_back({"time", text("{:.2f} ms", report.run_seconds * 1e3)});
  }
  if (const std::optional<PlanReport::Job>& job = report.job) {
    totals.insert(totals.begin(), {"file", job->preprocessing});
    totals.push_back({"disk", format_bytes(job->disk_bytes) + " in the spill folder at most"});
    totals.push_back({"estimate", job->seconds < 100 ? text("{:.1f} s", job->seconds)
                                                     : text("{:.0f} min", job->seconds / 60)});
  }
  return step_table(report) + "\n" + format_table(totals, "<<");
}

}  // namespace

std::string PlanReport::format(bool is_json) const {
  return is_json ? as_json({*this}) : as_text({*this});
}

}  // namespace convserve
