#include <algorithm>
#include <iostream>

#include "base/host.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/estimate.h"
#include "cli/jobs.h"
#include "cli/plan_report.h"
#include "cli/profile.h"
#include "engine/input_file.h"
#include "engine/parse_shape.h"

namespace convserve {
namespace {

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

std::vector<BoundInput> bind_shapes(const ModelInterface& served,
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
  std::vector<BoundInput> inputs;
  for (size_t i = 0; i < served.inputs.size(); ++i) {
    const Port& port = served.inputs[i].port;
    const Shape shape = given.contains(i) ? given[i] : default_shape(served.inputs[i]);
    if (!matches(shape, port.shape)) {
      reject("input {} has the shape {}, not {}", in_quotes(port.name),
             format_shape(port.shape.value_or(Shape{})), format_shape(shape));
    }
    inputs.push_back({.type = {port.dtype, shape}});
  }
  return inputs;
}

std::shared_ptr<const Plan> plan_for(Model& model, const std::vector<BoundInput>& inputs,
                                     const Devices& devices, const Excerpt& excerpt = {}) {
  try {
    return model.plans.get(inputs, devices.choices(types_of(inputs)).front(), excerpt).plan;
  } catch (const Error& error) {
    throw excerpt.keeps_sizes() ? with_size_advice(error, model, inputs) : error;
  }
}

// Takes the files as `infer` would, but reads little more than their headers.
std::pair<std::shared_ptr<const Plan>, PlanReport::Job> plan_for_files(
    Model& model, const InspectOptions& options, const EngineOptions& engine,
    const Devices& devices) {
  std::vector<Port> ports;
  ports.reserve(model.served.inputs.size());
  for (const ServedTensor& input : model.served.inputs) ports.push_back(input.port);
  const std::vector<FileJob> jobs = jobs_for_inputs(options.inputs, ports);
  if (jobs.size() > 1) throw UsageError("inspect takes the files of one job");
  Request request{.level = options.image.level, .region = options.image.region};
  for (const TensorFile& input : jobs[0].inputs)
    request.inputs.push_back(open_input(input.tensor, input.path));

  const SpillFolder spill_folder(engine.spill_folder, engine.max_spill_bytes.value_or(INT64_MAX));
  const BoundRequest bound(model.served, request, engine.max_tensor_rank);
  if (bound.runs_on_tiles())
    throw UsageError("the model runs on tiles; give the --shape of one in place of a file");
  Response response;
  std::vector<PreparedInput> inputs =
      decode_inputs(model, bound, engine.max_image_pixels, spill_folder, response);
  ImageFit fit = fit_images(model, bound, inputs, response);
  std::vector<OutputForm> forms = bound.outputs();
  for (OutputForm& form : forms)
    form.fit_to(fit.of(form.index()), fit.excerpt.is_series, spill_folder);
  fit.excerpt.masks = masks_in_graph(model, forms);
  const std::shared_ptr<const Plan> plan =
      plan_for(model, bound_inputs(inputs), devices, fit.excerpt);
  const int threads = engine.device.threads.value_or(HostResources::detect().threads);
  return {plan,
          {.preprocessing = response.preprocessing(),
           .disk_bytes = spill_bytes_of(
               *plan, [&](bool is_input, size_t i) { return !is_input || inputs[i].image; }),
           .seconds = estimate_seconds(plan, inputs, spill_folder, threads)}};
}

}  // namespace

int inspect(const InspectOptions& options, const EngineOptions& engine_options) {
  if (options.inputs.empty() && (options.image.level > 0 || options.image.region)) {
    throw UsageError("--level and --region need an image file");
  }
  const Devices devices(engine_options.device);
  const std::shared_ptr<Model> model = with_context(options.model, [&] {
    ModelSource source = source_at(options.model);
    if (!options.image.config.empty()) source.given_image_config = options.image.config;
    return load_model(source, 1);
  });
  std::shared_ptr<const Plan> plan;
  std::optional<PlanReport::Job> job;
  if (options.inputs.empty()) {
    plan = plan_for(*model, bind_shapes(model->served, options.shapes), devices);
  } else {
    std::tie(plan, job) = plan_for_files(*model, options, engine_options, devices);
  }
  const Profile times = options.profile ? profile(plan) : Profile{};
  std::cout << PlanReport{*model, *plan, times.step_seconds, times.run_seconds, job}.format(
      options.json);
  return 0;
}

}  // namespace convserve
