#include "server/protocol/messages.h"

#include "base/text.h"
#include "server/protocol/parameters.h"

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
  return exact_tensor(type, {field.begin(), field.end()});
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

// An input in shared memory has no place among the raw contents, and gets its bytes later.
WireTensor import_input(const inference::ModelInferRequest& message, const InputMessage& input,
                        int& next_raw) {
  const bool has_contents = input.contents().ByteSizeLong() > 0;
  if (input.parameters().contains(kRegionParameter)) {
    if (has_contents) reject("it cannot have contents as well as a region of shared memory");
    return header_of(input);
  }
  if (message.raw_input_contents().empty()) return from_typed_contents(input);
  if (has_contents) reject("contents and raw_input_contents cannot be mixed");
  WireTensor tensor = header_of(input);
  if (next_raw < message.raw_input_contents_size())
    tensor.bytes = message.raw_input_contents(next_raw);
  ++next_raw;
  return tensor;
}

OutputRequest import_output_request(const OutputRequestMessage& message, OutputRequest request) {
  request.name = message.name();
  for (const auto& [key, value] : message.parameters()) {
    if (!set_output_parameter(request, key, value) && key != "binary_data" &&
        !key.starts_with("shared_memory_")) {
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

Tensor exact_tensor(const TensorType& type, const std::vector<int64_t>& values) {
  Tensor tensor = Tensor::from_integers(type, values);
  if (tensor.integers() != values) reject("a value does not fit {}", datatype_of(type.dtype));
  return tensor;
}

Request import_request(const inference::ModelInferRequest& message) {
  Request request{.model = message.model_name(),
                  .version = message.model_version(),
                  .message_bytes = static_cast<int64_t>(message.ByteSizeLong())};
  try {
    int raw_inputs = 0;
    for (const InputMessage& input : message.inputs()) {
      request.inputs.push_back(with_context("input " + in_quotes(input.name()), [&] {
        return import_input(message, input, raw_inputs);
      }));
    }
    if (raw_inputs != message.raw_input_contents_size()) {
      reject("there are {} inputs, but {} raw_input_contents", raw_inputs,
             message.raw_input_contents_size());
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
    if (input.image && !input.image->is_volume) {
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
  set(requests.mutable_cache_hit(), {});
  set(requests.mutable_cache_miss(), {});
  for (const auto& [size, total] : statistics.runs_by_batch_size) {
    inference::InferBatchStatistics& batch = *message.add_batch_stats();
    batch.set_batch_size(size);
    set(batch.mutable_compute_infer(), total);
  }
}

}  // namespace convserve
