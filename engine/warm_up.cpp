#include "engine/warm_up.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "base/log.h"
#include "base/text.h"
#include "engine/preparation.h"
#include "runtime/run.h"
#include "runtime/slow_layers.h"

namespace convserve {
namespace {

// It competes with other models' requests.
constexpr double kLongestTrialRun = 0.25;

// None unless that leaves no size open.
std::optional<PlanKey> fixed_inputs(const Model& model, int64_t batch) {
  if (model.plans.depends_on_values()) return std::nullopt;
  PlanKey inputs;
  for (const ServedTensor& input : model.served.inputs) {
    if (!input.port.shape) return std::nullopt;
    Shape shape = *input.port.shape;
    if (!shape.empty() && shape[0] == kDynamic && model.served.max_batch_size > 0) shape[0] = batch;
    if (std::ranges::contains(shape, kDynamic)) return std::nullopt;
    inputs.push_back({.type = {input.port.dtype, shape}});
  }
  return inputs;
}

PlanKey sample_inputs(const ModelInterface& served, const WarmUpSample& sample,
                      bool has_batch_axis) {
  for (const auto& [name, dims] : sample.dims) find_tensor(served.inputs, name, "input");
  PlanKey inputs;
  for (const ServedTensor& input : served.inputs) {
    const std::string name = in_quotes(input.port.name);
    if (!sample.dims.contains(input.port.name)) reject("input {} is missing", name);
    Shape shape = sample.dims.at(input.port.name);
    const bool lacks_an_axis =
        served.max_batch_size > 0 && input.shape && shape.size() + 1 == input.shape->size();
    if (has_batch_axis || lacks_an_axis) shape.insert(shape.begin(), sample.batch_size);
    if (std::ranges::contains(shape, kDynamic) || !matches(shape, input.shape)) {
      reject("input {} has the shape {}, not {}", name, format_shape(input.shape.value_or(Shape{})),
             format_shape(shape));
    }
    inputs.push_back({.type = {input.port.dtype, input.to_graph(shape)}});
  }
  return inputs;
}

bool suits(const PlanKey& key, const Model& model) {
  const std::vector<ServedTensor>& inputs = model.served.inputs;
  if (key.size() != inputs.size()) return false;
  for (size_t i = 0; i < key.size(); ++i) {
    const auto& [dtype, shape] = key[i].type;
    const bool has_dtype = dtype == inputs[i].port.dtype || model.plans.takes_samples(i, dtype);
    if (!has_dtype || !matches(shape, inputs[i].port.shape)) return false;
  }
  return true;
}

// The same sizes, as they come from 8-bit files.
std::optional<PlanKey> as_images(const Model& model, std::optional<PlanKey> key) {
  bool has_images = false;
  for (size_t i = 0; key && i < key->size() && !model.plans.depends_on_values(); ++i) {
    if (!model.plans.takes_samples(i, DType::UInt8)) continue;
    (*key)[i].type.dtype = DType::UInt8;
    has_images = true;
  }
  return has_images ? key : std::nullopt;
}

// What a request gets that names no output.
Excerpt usual_excerpt(const Model& model, const PlanKey& key) {
  const bool has_images = !std::ranges::equal(
      key, model.served.inputs,
      [](const auto& a, const auto& b) { return a.type.dtype == b.port.dtype; });
  std::vector<OutputForm> forms;
  forms.reserve(model.served.outputs.size());
  for (const ServedTensor& output : model.served.outputs) {
    forms.emplace_back(model.served, OutputRequest{.name = output.port.name}, has_images);
  }
  return {.masks = masks_in_graph(model, forms)};
}

void try_on_zeros(const std::shared_ptr<const Plan>& plan, const PlanKey& key) {
  if (plan->is_split() || plan->seconds > kLongestTrialRun) return;
  try {
    std::vector<Tensor> inputs;
    for (const BoundInput& input : key) {
      Tensor& tensor = inputs.emplace_back(input.value ? *input.value : Tensor(input.type));
      if (!input.value) std::ranges::fill_n(tensor.data(), input.type.bytes(), std::byte{});
    }
    run_to_end(plan, inputs);
  } catch (const std::exception&) {
    // Zeros need not be valid input, and the plan is ready either way.
    return;
  }
}

void warm_shape(Model& model, const PlanKey& key, const Devices& devices) {
  for (const std::vector<Device*>& choice : devices.choices(types_of(key))) {
    try {
      const PlanCache::Lookup lookup = model.plans.get(key, choice, usual_excerpt(model, key));
      if (lookup.was_cached) continue;
      warn_of_slow_layers(model.name, *lookup.plan);
      try_on_zeros(lookup.plan, key);
    } catch (const Error& error) {
      // Its first request will make room.
      if (error.code() != Code::DeviceFull) throw;
    }
  }
}

}  // namespace

void warm_up(Model& model, const ModelConfig& config, const std::vector<PlanKey>& used_before,
             const Devices& devices) {
  const auto guess = [&](const std::optional<PlanKey>& key) {
    try {
      if (key && suits(*key, model)) warm_shape(model, *key, devices);
    } catch (const std::exception& exception) {
      log_warning(text("model {}: a shape could not be planned ahead: {}", in_quotes(model.name),
                       exception.what()));
    }
  };

  if (const std::optional<PlanKey> key = fixed_inputs(model, kDynamic))
    warm_shape(model, *key, devices);
  // A tensor and an image file of one size have different plans. The second only fills free room.
  const auto guess_both = [&](const std::optional<PlanKey>& key) {
    guess(key);
    if (!model.plans.is_full()) guess(as_images(model, key));
  };
  guess_both(fixed_inputs(model, kDynamic));
  guess_both(fixed_inputs(model, 1));
  for (const int64_t batch : model.scheduling.preferred_batches) {
    guess_both(fixed_inputs(model, batch));
  }
  for (const WarmUpSample& sample : config.warm_up) {
    with_context("config.pbtxt: model_warmup " + in_quotes(sample.name), [&] {
      const PlanKey key = sample_inputs(model.served, sample, config.max_batch_size > 0);
      if (!model.plans.depends_on_values()) warm_shape(model, key, devices);
      guess_both(key);
    });
  }
  for (const PlanKey& key :
       used_before | std::views::take(model.plans.capacity()) | std::views::reverse) {
    guess(key);
  }
}

}  // namespace convserve
