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
  constexpr std::array<std::string_view, 13> kHonoured = {
      "name",           "platform", "backend", "version_policy",
      "max_batch_size", "input",    "output",  "default_model_filename",
      "data_type",      "format",   "dims",    "reshape",
      "label_filename"};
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
