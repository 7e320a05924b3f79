#include "server/grpc/messages.h"

#include "base/text.h"

namespace convserve {
namespace {

using inference::InferParameter;
using InputMessage = inference::ModelInferRequest::InferInputTensor;
using OutputRequestMessage = inference::ModelInferRequest::InferRequestedOutputTensor;

// What Triton calls an ONNX model; some clients look for it.
constexpr std::string_view kPlatform = "onnxruntime_onnx";

template <class Message>
WireTensor header_of(const Message& message) {
  return {.name = message.name(),
          .datatype = message.datatype(),
          .shape = {message.shape().begin(), message.shape().end()}};
}

template <class Message>
void set_header(Message& message, std::string_view name, std::string_view datatype,
                const Shape& shape) {
  message.set_name(name);
  message.set_datatype(datatype);
  message.mutable_shape()->Assign(shape.begin(), shape.end());
}

template <class Field>
Tensor integer_tensor(const TensorType& type, const Field& field) {
  const std::vector<int64_t> values(field.begin(), field.end());
  Tensor tensor = Tensor::from_integers(type, values);
  if (tensor.integers() != values) reject("a value does not fit {}", datatype_of(type.dtype));
  return tensor;
}

WireTensor from_typed_contents(const InputMessage& message) {
  WireTensor input = header_of(message);
  const inference::InferTensorContents& contents = message.contents();
  if (input.datatype == kBytesDatatype) {
    return WireTensor::of_strings(
        input.name, input.shape,
        {contents.bytes_contents().begin(), contents.bytes_contents().end()});
  }
  const std::optional<DType> dtype = parse_datatype(input.datatype);
  if (!dtype || dtype == DType::Float64)
    return input;  // No model takes it, as the engine will say.
  const TensorType type{*dtype, input.shape};
  switch (*dtype) {
    case DType::Float32:
      input.bytes = {reinterpret_cast<const char*>(contents.fp32_contents().data()),
                     contents.fp32_contents().size() * sizeof(float)};
      return input;
    case DType::Int64:
      return WireTensor::of(input.name, integer_tensor(type, contents.int64_contents()));
    case DType::Int32:
    case DType::Int8:
      return WireTensor::of(input.name, integer_tensor(type, contents.int_contents()));
    case DType::UInt16:
    case DType::UInt8:
      return WireTensor::of(input.name, integer_tensor(type, contents.uint_contents()));
    case DType::Bool:
      return WireTensor::of(input.name, integer_tensor(type, contents.bool_contents()));
    default: reject("{} can be sent only in raw_input_contents", input.datatype);
  }
}

template <class Message>
void refuse_shared_memory(const Message& message) {
  if (message.parameters().contains("shared_memory_region")) {
    fail(Code::Unimplemented, "shared memory is not supported; send the tensor in the request");
  }
}

WireTensor import_input(const inference::ModelInferRequest& message, int index) {
  const InputMessage& input = message.inputs(index);
  refuse_shared_memory(input);
  if (message.raw_input_contents().empty()) return from_typed_contents(input);
  if (input.contents().ByteSizeLong() > 0)
    reject("contents and raw_input_contents cannot be mixed");
  if (message.raw_input_contents_size() != message.inputs_size()) {
    reject("there are {} inputs, but {} raw_input_contents", message.inputs_size(),
           message.raw_input_contents_size());
  }
  WireTensor tensor = header_of(input);
  tensor.bytes = message.raw_input_contents(index);
  return tensor;
}

std::optional<int64_t> as_integer(const InferParameter& value) {
  if (value.has_int64_param()) return value.int64_param();
  if (value.has_uint64_param()) return std::min<uint64_t>(value.uint64_param(), INT64_MAX);
  return std::nullopt;
}

// Returns false for a key that does not describe an output.
bool set_output_parameter(OutputRequest& request, const std::string& key,
                          const InferParameter& value) {
  const auto require = [&](bool is_right, std::string_view type) {
    if (!is_right) reject("the parameter {} must be {}", key, type);
  };
  static const std::map<std::string, bool OutputRequest::*> flags = {
      {"keep_location", &OutputRequest::keep_location},
      {"palette", &OutputRequest::palette},
      {"pyramid", &OutputRequest::pyramid}};
  if (key == "classification" || key == "quality") {
    require(as_integer(value).has_value(), "an integer");
    (key == "quality" ? request.quality : request.classification) = as_integer(value);
  } else if (key == "bit_depth") {
    require(as_integer(value).has_value(), "an integer");
    request.bit_depth = as_integer(value);
  } else if (const auto flag = flags.find(key); flag != flags.end()) {
    require(value.has_bool_param(), "a bool");
    request.*flag->second = value.bool_param();
  } else if (key == "argmax") {
    require(value.has_bool_param(), "a bool");
    request.argmax = value.bool_param();
  } else if (key == "threshold") {
    require(value.has_double_param() || as_integer(value), "a number");
    request.threshold =
        value.has_double_param() ? value.double_param() : std::optional<double>(as_integer(value));
  } else if (key == "encoding") {
    require(value.has_string_param(), "a string");
    request.encoding = value.string_param();
  } else {
    return false;
  }
  return true;
}

void set_request_parameter(Request& request, const std::string& key, const InferParameter& value) {
  if (key == "image_region") request.region = Region::parse(value.string_param());
  for (const auto& [name, field] : {std::pair{"priority", &Request::priority},
                                    {"timeout", &Request::timeout_microseconds},
                                    {"image_level", &Request::level}}) {
    if (key != name) continue;
    const std::optional<int64_t> number = as_integer(value);
    if (!number || *number < 0) reject("the parameter {} must be an integer, 0 or more", key);
    request.*field = *number;
  }
}

OutputRequest import_output_request(const OutputRequestMessage& message, OutputRequest request) {
  refuse_shared_memory(message);
  request.name = message.name();
  for (const auto& [key, value] : message.parameters()) {
    if (!set_output_parameter(request, key, value) && key != "binary_data") {
      reject(
          "the parameter {} is not one of classification, argmax, threshold, encoding, quality, "
          "bit_depth, pyramid, palette and keep_location",
          in_quotes(key));
    }
  }
  return request;
}

template <class Message>
void set_tensor_config(Message& message, const ServedTensor& tensor, bool has_batch_axis) {
  message.set_name(tensor.port.name);
  inference::DataType type{};
  if (inference::DataType_Parse(text("TYPE_{}", datatype_of(tensor.port.dtype)), &type)) {
    message.set_data_type(type);
  }
  const auto assign = [&](auto& field, const Shape& shape) {
    field.Assign(shape.begin() + (has_batch_axis && !shape.empty() ? 1 : 0), shape.end());
  };
  assign(*message.mutable_dims(), tensor.shape.value_or(Shape{}));
  if (tensor.reshape) assign(*message.mutable_reshape()->mutable_shape(), *tensor.reshape);
}

}  // namespace

Request import_request(const inference::ModelInferRequest& message) {
  Request request{.model = message.model_name(),
                  .version = message.model_version(),
                  .message_bytes = static_cast<int64_t>(message.ByteSizeLong())};
  try {
    for (int i = 0; i < message.inputs_size(); ++i) {
      request.inputs.push_back(with_context("input " + in_quotes(message.inputs(i).name()),
                                            [&] { return import_input(message, i); }));
    }
    // Triton's Python client can set parameters only on the request, so they count there too.
    for (const auto& [key, value] : message.parameters()) {
      set_output_parameter(request.every_output, key, value);
      set_request_parameter(request, key, value);
    }
    for (const OutputRequestMessage& output : message.outputs()) {
      request.outputs.push_back(with_context("output " + in_quotes(output.name()), [&] {
        return import_output_request(output, request.every_output);
      }));
    }
  } catch (const std::exception& exception) {
    request.defect = Error::from(exception);
  }
  return request;
}

void export_response(const Response& response, inference::ModelInferResponse& message) {
  message.set_model_name(response.model);
  message.set_model_version(response.version);
  for (const WireTensor& output : response.outputs) {
    set_header(*message.add_outputs(), output.name, output.datatype, output.shape);
    message.add_raw_output_contents(output.bytes);
  }
  for (const auto& [key, value] : response.parameters) {
    InferParameter& parameter = (*message.mutable_parameters())[key];
    std::visit(Overloaded{[&](double number) { parameter.set_double_param(number); },
                          [&](const std::string& words) { parameter.set_string_param(words); }},
               value);
  }
}

void export_metadata(const Model& model, inference::ModelMetadataResponse& message) {
  message.set_name(model.name);
  message.set_platform(kPlatform);
  const auto describe = [](auto& added, const ServedTensor& tensor) {
    set_header(added, tensor.port.name, datatype_of(tensor.port.dtype),
               tensor.shape.value_or(Shape{}));
  };
  for (const size_t i : model.served.listed_inputs)
    describe(*message.add_inputs(), model.served.inputs[i]);
  for (const ServedTensor& output : model.served.outputs) describe(*message.add_outputs(), output);
  if (model.served.detector) (*message.mutable_properties())[std::string(kObjectsOutput)] = "true";
}

void export_config(const Model& model, inference::ModelConfig& message) {
  const bool has_batch_axis = model.served.max_batch_size > 0;
  message.set_name(model.name);
  message.set_platform(kPlatform);
  message.set_backend("onnxruntime");
  message.set_max_batch_size(static_cast<int32_t>(model.served.max_batch_size));
  for (const size_t i : model.served.listed_inputs) {
    const ServedTensor& input = model.served.inputs[i];
    inference::ModelInput& added = *message.add_input();
    set_tensor_config(added, input, has_batch_axis);
    if (input.image) {
      added.set_format(input.image->channels_last ? inference::ModelInput::FORMAT_NHWC
                                                  : inference::ModelInput::FORMAT_NCHW);
    }
  }
  for (const ServedTensor& output : model.served.outputs) {
    set_tensor_config(*message.add_output(), output, has_batch_axis);
  }
  for (const auto& [key, value] : model.served.parameters) {
    (*message.mutable_parameters())[key].set_string_value(value);
  }
  if (!model.merges_requests) return;
  const Scheduling& policy = model.scheduling;
  inference::ModelDynamicBatching& batching = *message.mutable_dynamic_batching();
  batching.mutable_preferred_batch_size()->Assign(policy.preferred_batches.begin(),
                                                  policy.preferred_batches.end());
  batching.set_max_queue_delay_microseconds(policy.longest_delay.count());
  batching.set_priority_levels(policy.priority_levels);
  batching.set_default_priority_level(policy.default_priority);
}

void export_statistics(const Model& model, const Statistics& statistics,
                       inference::ModelStatistics& message) {
  const auto set = [](inference::StatisticDuration* duration, const Statistics::Total& total) {
    duration->set_count(total.count);
    duration->set_ns(static_cast<uint64_t>(total.seconds * 1e9));
  };
  const auto total_of = [&](Stage stage) {
    return Statistics::Total{statistics.successes.count,
                             statistics.stages[std::to_underlying(stage)]};
  };
  message.set_name(model.name);
  message.set_version(model.version);
  message.set_last_inference(statistics.last_request_milliseconds);
  message.set_inference_count(statistics.samples);
  message.set_execution_count(statistics.runs);
  inference::InferStatistics& requests = *message.mutable_inference_stats();
  set(requests.mutable_success(), statistics.successes);
  set(requests.mutable_fail(), statistics.failures);
  set(requests.mutable_queue(), total_of(Stage::Queue));
  set(requests.mutable_compute_input(), total_of(Stage::Decode));
  set(requests.mutable_compute_infer(), total_of(Stage::Compute));
  set(requests.mutable_compute_output(), total_of(Stage::Encode));
  for (const auto& [size, total] : statistics.runs_by_batch_size) {
    inference::InferBatchStatistics& batch = *message.add_batch_stats();
    batch.set_batch_size(size);
    set(batch.mutable_compute_infer(), total);
  }
}

}  // namespace convserve
