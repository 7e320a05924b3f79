#include <algorithm>
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/table.h"
#include "cli/units.h"
#include "graph/text.h"
#include "runtime/run.h"
#include "runtime/selftest.h"

namespace convserve {
namespace {

using Clock = std::chrono::steady_clock;

// Where --shape is not given: a batch of one, and a size that networks with many strides accept.
Shape default_shape(const ServedTensor& input) {
  constexpr int64_t kSide = 256;
  if (!input.port.shape) {
    throw UsageError(text("input {} declares no shape; give --shape", in_quotes(input.port.name)));
  }
  Shape shape = *input.port.shape;
  if (!shape.empty() && shape[0] == kDynamic) shape[0] = 1;
  if (std::ranges::contains(shape, kDynamic)) {
    std::ranges::replace(shape, kDynamic, kSide);
    std::cerr << text("input {} has no fixed size; showing {}. Give --shape for another.\n",
                      in_quotes(input.port.name), format_shape(shape));
  }
  return shape;
}

std::vector<TensorType> input_types(const ModelInterface& served,
                                    const std::vector<std::string>& shapes) {
  std::map<size_t, Shape> given;
  for (const std::string& argument : shapes) {
    const size_t equals = argument.rfind('=');
    const bool is_named = equals != std::string::npos;
    const std::optional<Shape> shape =
        parse_shape(is_named ? argument.substr(equals + 1) : argument);
    if (!shape)
      throw UsageError(text("--shape {} is not a shape such as 1x3x224x224", in_quotes(argument)));
    if (!is_named && served.inputs.size() != 1)
      throw UsageError("the model has several inputs; give --shape NAME=SHAPE");
    given[is_named ? find_tensor(served.inputs, argument.substr(0, equals), "input") : 0] = *shape;
  }
  std::vector<TensorType> types;
  for (size_t i = 0; i < served.inputs.size(); ++i) {
    const Port& port = served.inputs[i].port;
    types.push_back({port.dtype, given.contains(i) ? given[i] : default_shape(served.inputs[i])});
    if (!matches(types.back().shape, port.shape)) {
      reject("input {} has the shape {}, not {}", in_quotes(port.name),
             format_shape(port.shape.value_or(Shape{})), format_shape(types.back().shape));
    }
  }
  return types;
}

// Each step's median time in seconds, over about a second of runs after one to warm up.
std::vector<double> profile(const std::shared_ptr<const Plan>& plan) {
  std::vector<Tensor> inputs;
  inputs.reserve(plan->inputs.size());
  for (const TensorType& type : plan->inputs) inputs.push_back(random_tensor(type, 0));
  Run(plan, inputs).finish();

  std::vector<std::vector<double>> samples(plan->steps.size());
  const Clock::time_point end = Clock::now() + std::chrono::seconds(1);
  for (int round = 0; round < 3 || (round < 1000 && Clock::now() < end); ++round) {
    Run run(plan, inputs);
    for (std::vector<double>& times : samples) {
      const Clock::time_point start = Clock::now();
      run.advance();
      times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::ranges::sort(times);
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}

struct Report {
  const ModelInterface& served;
  const Plan& plan;
  // Empty without --profile.
  std::vector<double> seconds;

  double multiply_adds() const {
    return std::ranges::fold_left(plan.steps, 0.0, [](double sum, const Step& step) {
      return sum + step.summary.multiply_adds;
    });
  }
};

std::string as_json(const Report& report) {
  using Json = nlohmann::ordered_json;
  const Plan& plan = report.plan;
  const auto tensors = [](const std::vector<ServedTensor>& served,
                          const std::vector<TensorType>& types) {
    Json list = Json::array();
    for (size_t i = 0; i < types.size(); ++i) {
      list.push_back({{"name", served[i].port.name},
                      {"datatype", datatype_of(types[i].dtype)},
                      {"shape", types[i].shape}});
    }
    return list;
  };
  Json steps = Json::array();
  for (const Step& step : plan.steps) {
    const StepSummary& summary = step.summary;
    Json item = {{"op", summary.op},
                 {"node", summary.node},
                 {"kernel", step.kernel->name()},
                 {"fused", summary.fused},
                 {"shape", summary.output_shape},
                 {"multiply_adds", summary.multiply_adds}};
    if (!summary.conv_class.empty()) item["class"] = summary.conv_class;
    if (!report.seconds.empty()) item["seconds"] = report.seconds[steps.size()];
    steps.push_back(item);
  }
  const Json device = {{"name", plan.device->name()}, {"peak_bytes", plan.device_bytes()}};
  // A plan is never split, so it repeats no work and its one device holds the whole.
  return Json{{"inputs", tensors(report.served.inputs, plan.inputs)},
              {"outputs", tensors(report.served.outputs, plan.outputs)},
              {"steps", steps},
              {"multiply_adds", report.multiply_adds()},
              {"whole_bytes", plan.device_bytes()},
              {"devices", Json::array({device})},
              {"work_ratio", 1.0}}
             .dump(2) +
         "\n";
}

std::string step_table(const Report& report) {
  const bool is_timed = !report.seconds.empty();
  std::vector<std::vector<std::string>> rows = {
      {"step", "op", "class", "output", "kernel", "node"}};
  if (is_timed) rows[0].insert(rows[0].end() - 1, {"ms", "GFLOP/s"});
  for (size_t i = 0; i < report.plan.steps.size(); ++i) {
    const Step& step = report.plan.steps[i];
    const StepSummary& summary = step.summary;
    std::vector<std::string> ops = {summary.op};
    ops.append_range(summary.fused);
    std::vector<std::string> row = {std::to_string(i), join(ops, "+"), summary.conv_class,
                                    format_shape(summary.output_shape), step.kernel->name()};
    if (is_timed) {
      const double rate = 2 * summary.multiply_adds / report.seconds[i] / 1e9;
      row.insert(row.end(),
                 {text("{:.3f}", report.seconds[i] * 1e3), rate > 0 ? text("{:.0f}", rate) : ""});
    }
    row.push_back(summary.node);
    rows.push_back(row);
  }
  return format_table(rows, is_timed ? "><<<<>><" : "><<<<<");
}

std::string as_text(const Report& report) {
  const Plan& plan = report.plan;
  std::vector<std::vector<std::string>> totals;
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    totals.push_back(
        {"input", report.served.inputs[i].port.name + " " + format_type(plan.inputs[i])});
  }
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    totals.push_back(
        {"output", report.served.outputs[i].port.name + " " + format_type(plan.outputs[i])});
  }
  totals.push_back(
      {"memory", text("{} on {}: {} of packed weights, {} of activations and scratch",
                      format_bytes(plan.device_bytes()), plan.device->name(),
                      format_bytes(plan.weight_bytes), format_bytes(plan.arena_bytes))});
  totals.push_back({"work", text("{:.3f} billion multiply-adds", report.multiply_adds() / 1e9)});
  if (!report.seconds.empty()) {
    totals.push_back(
        {"time",
         text("{:.2f} ms", std::ranges::fold_left(report.seconds, 0.0, std::plus{}) * 1e3)});
  }
  return step_table(report) + "\n" + format_table(totals, "<<");
}

}  // namespace

int inspect(const InspectOptions& options, const DeviceOptions& device_options) {
  const std::unique_ptr<Device> device = open_device(device_options);
  const std::shared_ptr<Model> model =
      with_context(options.model, [&] { return load_model(source_at(options.model), *device, 1); });
  const std::shared_ptr<const Plan> plan =
      model->plans.get(input_types(model->served, options.shapes)).plan;
  const Report report{model->served, *plan,
                      options.profile ? profile(plan) : std::vector<double>{}};
  std::cout << (options.json ? as_json(report) : as_text(report));
  return 0;
}

}  // namespace convserve
