#include "server/config/model_config.h"

#include <algorithm>
#include <array>

#include "graph/error.h"
#include "graph/text.h"
#include "model_config.pb.h"
#include "server/config/text_proto.h"

namespace convserve {
namespace {

void note_ignored(const google::protobuf::Message& message, std::vector<std::string>& ignored) {
  constexpr std::array kHonoured = {"name",
                                    "platform",
                                    "backend",
                                    "version_policy",
                                    "max_batch_size",
                                    "input",
                                    "output",
                                    "default_model_filename",
                                    "data_type",
                                    "format",
                                    "dims",
                                    "reshape",
                                    "label_filename",
                                    "dynamic_batching",
                                    "preferred_batch_size",
                                    "max_queue_delay_microseconds",
                                    "preserve_ordering",
                                    "priority_levels",
                                    "default_priority_level",
                                    "default_queue_policy",
                                    "default_timeout_microseconds",
                                    "allow_timeout_override",
                                    "max_queue_size",
                                    "model_warmup",
                                    "zero_data",
                                    "random_data"};
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const google::protobuf::FieldDescriptor* field : fields) {
    const std::string name(field->name());
    if (!std::ranges::contains(kHonoured, name) && !std::ranges::contains(ignored, name)) {
      ignored.push_back(name);
    }
  }
}

template <class Proto>
TensorConfig import_tensor(const Proto& proto, std::vector<std::string>& ignored) {
  note_ignored(proto, ignored);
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
    if (!runner.empty() && !runner.starts_with("onnx")) {
      fail(Code::Unimplemented, "only ONNX models are served, not those for {}", in_quotes(runner));
    }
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
  note_ignored(proto, config.ignored);
  note_ignored(policy, config.ignored);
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

WarmUpSample import_warm_up(const inference::ModelWarmup& proto,
                            std::vector<std::string>& ignored) {
  WarmUpSample sample{.name = proto.name(), .batch_size = std::max(proto.batch_size(), 1U)};
  for (const auto& [name, input] : proto.inputs()) {
    note_ignored(input, ignored);
    sample.dims[name].assign(input.dims().begin(), input.dims().end());
  }
  return sample;
}

}  // namespace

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
    note_ignored(proto, config.ignored);
    if (proto.has_dynamic_batching()) import_scheduling(proto.dynamic_batching(), config);
    for (const inference::ModelWarmup& sample : proto.model_warmup()) {
      config.warm_up.push_back(import_warm_up(sample, config.ignored));
    }
    for (const inference::ModelInput& input : proto.input()) {
      config.inputs.push_back(import_tensor(input, config.ignored));
      if (input.format() != inference::ModelInput::FORMAT_NONE) {
        config.inputs.back().channels_last = input.format() == inference::ModelInput::FORMAT_NHWC;
      }
    }
    for (const inference::ModelOutput& output : proto.output()) {
      config.outputs.push_back(import_tensor(output, config.ignored));
      config.outputs.back().label_filename = output.label_filename();
    }
    return config;
  });
}

}  // namespace convserve
