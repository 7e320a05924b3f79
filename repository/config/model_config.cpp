#include "repository/config/model_config.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "model_config.pb.h"
#include "repository/config/text_proto.h"

namespace convserve {
namespace {

using google::protobuf::FieldDescriptor;

constexpr auto kHonoured = std::to_array<std::string_view>({
    "name",
    "platform",
    "backend",
    "version_policy",
    "max_batch_size",
    "default_model_filename",
    "parameters",
    "input.name",
    "input.data_type",
    "input.format",
    "input.dims",
    "input.reshape",
    "output.name",
    "output.data_type",
    "output.dims",
    "output.reshape",
    "output.label_filename",
    "dynamic_batching.preferred_batch_size",
    "dynamic_batching.max_queue_delay_microseconds",
    "dynamic_batching.priority_levels",
    "dynamic_batching.default_priority_level",
    "dynamic_batching.default_queue_policy.default_timeout_microseconds",
    "dynamic_batching.default_queue_policy.allow_timeout_override",
    "dynamic_batching.default_queue_policy.max_queue_size",
    "model_warmup.name",
    "model_warmup.batch_size",
    "model_warmup.inputs.key",
    "model_warmup.inputs.value.data_type",
    "model_warmup.inputs.value.dims",
    "model_warmup.inputs.value.zero_data",
});

// Triton would give other results with these than without. Each has the way to do without it.
constexpr auto kRefused = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"model_repository_agents", "check or decrypt the model before it enters the repository"},
    {"batch_input", "have clients send that input"},
    {"batch_output", "have the model give that output its shape"},
    {"input.is_non_linear_format_io", "have clients send row-major tensors"},
    {"output.is_non_linear_format_io", "have clients read row-major tensors"},
});

// Every field that is set is honoured, or refused, or else has no effect on results.
void review_fields(const google::protobuf::Message& message, const std::string& prefix,
                   std::set<std::string>& without_effect) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const std::string path = prefix + std::string(field->name());
    for (const auto& [refused, remedy] : kRefused) {
      if (path != refused) continue;
      fail(Code::Unimplemented, "{} is not supported; remove it, and {}", path, remedy);
    }
    const auto is_inside = [&](std::string_view other) { return other.starts_with(path + "."); };
    if (std::ranges::none_of(kHonoured, is_inside)) {
      if (!std::ranges::contains(kHonoured, path)) without_effect.insert(path);
    } else if (field->is_repeated()) {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
        review_fields(reflection.GetRepeatedMessage(message, field, i), path + ".", without_effect);
      }
    } else {
      review_fields(reflection.GetMessage(message, field), path + ".", without_effect);
    }
  }
}

template <class Proto>
TensorConfig import_tensor(const Proto& proto) {
  TensorConfig tensor{.name = proto.name(), .dims = {proto.dims().begin(), proto.dims().end()}};
  if (proto.data_type() != inference::TYPE_INVALID) {
    tensor.datatype = inference::DataType_Name(proto.data_type());
    tensor.datatype.erase(0, std::string_view("TYPE_").size());
  }
  if (proto.has_reshape()) {
    tensor.reshape.emplace(proto.reshape().shape().begin(), proto.reshape().shape().end());
  }
  return tensor;
}

void require_plain_onnx(const inference::ModelConfig& proto) {
  if (proto.has_ensemble_scheduling() || proto.platform() == "ensemble") {
    fail(Code::Unimplemented, "ensembles are not supported");
  }
  if (proto.has_sequence_batching())
    fail(Code::Unimplemented, "sequence_batching is not supported");
  for (const std::string& runner : {proto.platform(), proto.backend()}) {
    if (!runner.empty() && !runner.starts_with("onnx")) refuse_back_end(runner);
  }
}

void import_version_policy(const inference::ModelVersionPolicy& policy, ModelConfig& config) {
  if (policy.has_latest()) config.latest_versions = policy.latest().num_versions();
  if (policy.has_all()) config.latest_versions = SIZE_MAX;
  if (policy.has_specific()) {
    config.specific_versions.emplace(policy.specific().versions().begin(),
                                     policy.specific().versions().end());
  }
}

// Capped at a year, which no clock's arithmetic overflows on.
std::chrono::microseconds import_duration(uint64_t microseconds) {
  constexpr uint64_t kLongest = std::chrono::microseconds(std::chrono::years(1)).count();
  return std::chrono::microseconds(std::min(microseconds, kLongest));
}

void import_scheduling(const inference::ModelDynamicBatching& proto, ModelConfig& config) {
  const auto& policy = proto.default_queue_policy();
  const uint64_t levels = proto.priority_levels();
  if (levels > INT32_MAX || (levels > 0 && proto.default_priority_level() - 1 >= levels)) {
    reject("default_priority_level must be from 1 to priority_levels");
  }
  for (const int64_t size : proto.preferred_batch_size()) {
    if (size < 1 || (config.max_batch_size > 0 && size > config.max_batch_size)) {
      reject("a preferred_batch_size of {} is not from 1 to max_batch_size", size);
    }
  }
  config.scheduling = {
      .is_configured = true,
      .preferred_batches = {proto.preferred_batch_size().begin(),
                            proto.preferred_batch_size().end()},
      .longest_delay = import_duration(proto.max_queue_delay_microseconds()),
      .max_queue_size = policy.max_queue_size(),
      .queue_timeout =
          policy.timeout_action() == inference::ModelDynamicBatching::QueuePolicy::REJECT
              ? import_duration(policy.default_timeout_microseconds())
              : std::chrono::microseconds{},
      .allows_shorter_timeout = policy.allow_timeout_override(),
      .priority_levels = static_cast<int64_t>(levels),
      .default_priority = levels > 0 ? static_cast<int64_t>(proto.default_priority_level()) : 0};
}

WarmUpSample import_warm_up(const inference::ModelWarmup& proto) {
  WarmUpSample sample{.name = proto.name(), .batch_size = std::max(proto.batch_size(), 1U)};
  for (const auto& [name, input] : proto.inputs()) {
    sample.dims[name].assign(input.dims().begin(), input.dims().end());
  }
  return sample;
}

}  // namespace

void refuse_back_end(std::string_view name) {
  fail(Code::Unimplemented, "it is for the unsupported back end {}; only ONNX models are served",
       in_quotes(name));
}

ModelConfig read_model_config(const std::filesystem::path& file) {
  return with_context(file.filename().string(), [&] {
    inference::ModelConfig proto;
    try {
      read_text_proto(file, proto);
    } catch (const Error&) {
      // That it is another kind of model says more than the first name that we do not know.
      require_plain_onnx(proto);
      throw;
    }
    require_plain_onnx(proto);
    if (proto.max_batch_size() < 0) reject("max_batch_size is negative");

    ModelConfig config{.name = proto.name(), .max_batch_size = proto.max_batch_size()};
    if (!proto.default_model_filename().empty())
      config.model_filename = proto.default_model_filename();
    import_version_policy(proto.version_policy(), config);
    review_fields(proto, "", config.without_effect);
    for (const auto& [key, value] : proto.parameters())
      config.parameters[key] = value.string_value();
    if (proto.has_dynamic_batching()) import_scheduling(proto.dynamic_batching(), config);
    for (const inference::ModelWarmup& sample : proto.model_warmup()) {
      config.warm_up.push_back(import_warm_up(sample));
    }
    for (const inference::ModelInput& input : proto.input()) {
      config.inputs.push_back(import_tensor(input));
      if (input.format() != inference::ModelInput::FORMAT_NONE) {
        config.inputs.back().channels_last = input.format() == inference::ModelInput::FORMAT_NHWC;
      }
    }
    for (const inference::ModelOutput& output : proto.output()) {
      config.outputs.push_back(import_tensor(output));
      config.outputs.back().label_filename = output.label_filename();
    }
    return config;
  });
}

}  // namespace convserve
