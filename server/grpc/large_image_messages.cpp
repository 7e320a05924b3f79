#include "server/grpc/large_image_messages.h"

#include <algorithm>

#include "base/text.h"
#include "io/spool.h"

namespace convserve {
namespace {

constexpr std::string_view kPreprocessing = "preprocessing";

WireTensor import_input(const v1::Input& message, const SpillFolder& spill_folder) {
  WireTensor input{.name = message.name(), .datatype = std::string(kBytesDatatype), .shape = {1}};
  int64_t bytes = message.file_size();
  if (message.has_tensor()) {
    const v1::Tensor& tensor = message.tensor();
    input.datatype = tensor.datatype();
    input.shape.assign(tensor.shape().begin(), tensor.shape().end());
    if (tensor.has_data()) {
      const auto data = std::make_shared<const std::string>(tensor.data());
      input.bytes = *data;
      input.owner = data;
      return input;
    }
    const std::optional<DType> dtype = parse_datatype(input.datatype);
    if (!dtype) reject("the datatype {} cannot be sent in chunks", in_quotes(input.datatype));
    bytes = TensorType{*dtype, input.shape}.bytes();
  } else if (!message.has_file_size() || bytes < 0) {
    reject("it needs a tensor, or the size of a file");
  }
  input.stream = std::make_shared<Spool>(checked_add(bytes, 0), spill_folder);
  return input;
}

OutputRequest import_output(const v1::Output& message) {
  OutputRequest request{.name = message.name()};
  if (message.has_classification()) request.classification = message.classification();
  if (message.has_argmax()) request.argmax = message.argmax();
  if (message.has_threshold()) request.threshold = message.threshold();
  if (message.has_encoding()) request.encoding = message.encoding();
  if (message.has_quality()) request.quality = message.quality();
  if (message.has_bit_depth()) request.bit_depth = message.bit_depth();
  request.pyramid = message.pyramid();
  request.keep_location = message.keep_location();
  request.palette = message.palette();
  return request;
}

void export_output(const OutputRequest& request, v1::Output& message) {
  message.set_name(request.name);
  if (request.classification) message.set_classification(*request.classification);
  if (request.argmax) message.set_argmax(*request.argmax);
  if (request.threshold) message.set_threshold(*request.threshold);
  if (request.encoding) message.set_encoding(*request.encoding);
  if (request.quality) message.set_quality(*request.quality);
  if (request.bit_depth) message.set_bit_depth(*request.bit_depth);
  message.set_pyramid(request.pyramid);
  message.set_keep_location(request.keep_location);
  message.set_palette(request.palette);
}

void export_order(const AxisOrder& order, v1::AxisOrder& message) {
  for (const size_t axis : order) message.add_axes(static_cast<int32_t>(axis));
}

}  // namespace

Request import_start(const v1::Start& message, const SpillFolder& spill_folder) {
  Request request{
      .model = message.model_name(), .version = message.model_version(), .level = message.level()};
  try {
    if (!message.region().empty()) request.region = Region::parse(message.region());
    for (const v1::Input& input : message.inputs()) {
      request.inputs.push_back(with_context("input " + in_quotes(input.name()),
                                            [&] { return import_input(input, spill_folder); }));
    }
  } catch (const std::exception& exception) {
    request.defect = Error::from(exception);
  }
  for (const v1::Output& output : message.outputs())
    request.outputs.push_back(import_output(output));
  if (request.outputs.size() == 1 && request.outputs[0].name.empty()) {
    request.every_output = request.outputs[0];
    request.outputs.clear();
  }
  return request;
}

void export_start(const Request& request, v1::Start& message) {
  message.set_model_name(request.model);
  message.set_model_version(request.version);
  message.set_level(request.level);
  if (request.region) message.set_region(request.region->format());
  for (const WireTensor& input : request.inputs) {
    v1::Input& added = *message.add_inputs();
    added.set_name(input.name);
    if (input.stream && input.datatype == kBytesDatatype) {
      added.set_file_size(input.stream->size());
      continue;
    }
    v1::Tensor& tensor = *added.mutable_tensor();
    tensor.set_datatype(input.datatype);
    tensor.mutable_shape()->Assign(input.shape.begin(), input.shape.end());
    if (!input.stream) tensor.set_data(input.bytes);
  }
  for (const OutputRequest& output : request.outputs) export_output(output, *message.add_outputs());
}

void export_accepted(const Response& response, const std::vector<AxisOrder>& input_orders,
                     v1::Accepted& message) {
  message.set_model_name(response.model);
  message.set_model_version(response.version);
  for (const AxisOrder& order : input_orders) export_order(order, *message.add_input_orders());
  for (const auto& [key, value] : response.parameters) {
    if (const auto* number = std::get_if<double>(&value))
      (*message.mutable_mapping())[key] = *number;
    if (key == kPreprocessing) message.set_preprocessing(std::get<std::string>(value));
  }
}

Response import_accepted(const v1::Accepted& message) {
  Response response{.model = message.model_name(), .version = message.model_version()};
  for (const auto& [key, value] : message.mapping()) response.parameters[key] = value;
  if (!message.preprocessing().empty()) {
    response.parameters.emplace(kPreprocessing, message.preprocessing());
  }
  return response;
}

void export_header(size_t index, const OutputHeader& header, v1::OutputHeader& message) {
  message.set_index(static_cast<int32_t>(index));
  message.set_name(header.name);
  message.set_datatype(header.datatype);
  message.mutable_shape()->Assign(header.shape.begin(), header.shape.end());
  export_order(header.order, *message.mutable_order());
  message.set_is_file(header.is_file);
  message.set_pixel_bytes(header.pixel_bytes);
  message.set_is_mask(header.is_mask);
  if (!header.is_mask) return;
  const ImageMapping& mapping = header.mapping;
  for (const double number : {mapping.scale_x, mapping.scale_y, mapping.offset_x, mapping.offset_y})
    message.add_mask_mapping(number);
  message.mutable_labels()->Assign(header.labels.begin(), header.labels.end());
}

OutputHeader import_header(const v1::OutputHeader& message) {
  OutputHeader header{.name = message.name(),
                      .datatype = message.datatype(),
                      .shape = {message.shape().begin(), message.shape().end()},
                      .is_file = message.is_file(),
                      .pixel_bytes = message.pixel_bytes(),
                      .is_mask = message.is_mask(),
                      .labels = {message.labels().begin(), message.labels().end()}};
  if (const auto& numbers = message.mask_mapping(); numbers.size() == 4) {
    header.mapping = {numbers[0], numbers[1], numbers[2], numbers[3]};
  }
  if (header.type()) header.order = import_order(message.order(), header.shape.size());
  return header;
}

AxisOrder import_order(const v1::AxisOrder& message, size_t rank) {
  AxisOrder order(message.axes().begin(), message.axes().end());
  if (!std::ranges::is_permutation(order, row_major_order(rank))) {
    fail(Code::Internal, "the server gave no order of {} axes", rank);
  }
  return order;
}

}  // namespace convserve
