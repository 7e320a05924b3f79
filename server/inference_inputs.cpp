#include <algorithm>

#include "graph/text.h"
#include "server/inference.h"

namespace convserve {
namespace {

constexpr int64_t kMostImages = 1 << 16;

void add_mapping(const ImageMapping& mapping, size_t image, Response& response) {
  if (mapping == ImageMapping{}) return;
  const std::string suffix = image == 0 ? "" : text(".{}", image);
  response.parameters["scale_x" + suffix] = mapping.scale_x;
  response.parameters["scale_y" + suffix] = mapping.scale_y;
  response.parameters["offset_x" + suffix] = mapping.offset_x;
  response.parameters["offset_y" + suffix] = mapping.offset_y;
}

std::vector<std::string_view> image_files(const ServedTensor& input, const WireTensor& sent) {
  const Shape own = input.port.shape.value_or(Shape{});
  if (!input.image)
    reject("encoded images need an input with 4 axes, but it is {}", format_shape(own));
  const Shape& shape = sent.shape;
  if (shape.empty() || shape.size() > 2 || shape[0] < 1 || element_count(shape) != shape[0]) {
    reject("encoded images have the shape [N] or [N,1], but {} came", format_shape(shape));
  }
  if (own[0] != kDynamic && own[0] != shape[0]) {
    reject("it takes {} images at a time, but {} came", own[0], shape[0]);
  }
  if (shape[0] > kMostImages) {
    fail(Code::ResourceExhausted, "{} images are past the limit of {}", shape[0], kMostImages);
  }
  return sent.strings();
}

}  // namespace

Inference::Inference(const ModelInterface& served, const Request& request) : served_(served) {
  bind_inputs(request);
  for (const OutputRequest& output : request.outputs) {
    const WantedOutput wanted = bind_output(output);
    if (std::ranges::contains(outputs_, wanted.index, &WantedOutput::index)) {
      reject("output {} is asked for twice", in_quotes(output.name));
    }
    outputs_.push_back(wanted);
  }
  for (size_t i = 0; request.outputs.empty() && i < served.outputs.size(); ++i) {
    OutputRequest output = request.every_output;
    output.name = served.outputs[i].port.name;
    outputs_.push_back(bind_output(output));
  }
}

void Inference::bind_inputs(const Request& request) {
  inputs_.resize(served_.inputs.size());
  std::vector<bool> is_sent(inputs_.size());
  for (const WireTensor& sent : request.inputs) {
    const size_t i = find_tensor(served_.inputs, sent.name, "input");
    with_context("input " + in_quotes(sent.name), [&] {
      if (is_sent[i]) reject("it was sent twice");
      inputs_[i] = bind_input(served_.inputs[i], sent);
      bind_batch(sent, &sent == request.inputs.data());
    });
    is_sent[i] = true;
    has_images_ = has_images_ || !inputs_[i].tensor;
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!is_sent[i]) reject("input {} is missing", in_quotes(served_.inputs[i].port.name));
  }
}

Inference::SentInput Inference::bind_input(const ServedTensor& input, const WireTensor& sent) {
  if (sent.shape.size() > kMaxRank) {
    fail(Code::ResourceExhausted, "{} axes are past the limit of {}", sent.shape.size(), kMaxRank);
  }
  if (sent.datatype == kBytesDatatype) return {.files = image_files(input, sent)};
  if (sent.datatype != datatype_of(input.port.dtype)) {
    reject("expected {}{}, but {} came", datatype_of(input.port.dtype),
           input.image ? " or encoded images as BYTES" : "", in_quotes(sent.datatype));
  }
  if (!matches(sent.shape, input.shape)) {
    reject("expected the shape {}, but {} came", format_shape(input.shape.value_or(Shape{})),
           format_shape(sent.shape));
  }
  const Tensor tensor = sent.tensor();
  return {.tensor = tensor.reshaped(input.to_graph(sent.shape))};
}

void Inference::bind_batch(const WireTensor& sent, bool is_first) {
  if (served_.max_batch_size == 0) return;
  if (sent.shape.empty()) reject("it has no batch axis");
  if (is_first) batch_size_ = sent.shape[0];
  if (sent.shape[0] != batch_size_) {
    reject("its batch is {}, but that of the first input is {}", sent.shape[0], batch_size_);
  }
  if (batch_size_ > served_.max_batch_size) {
    reject("a batch of {} is above max_batch_size, which is {}", batch_size_,
           served_.max_batch_size);
  }
}

std::vector<Tensor> Inference::prepare_inputs(int64_t max_image_pixels, Response& response) const {
  std::vector<Tensor> tensors;
  size_t images = 0;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (const std::optional<Tensor>& tensor = inputs_[i].tensor) {
      tensors.push_back(*tensor);
      continue;
    }
    const ServedTensor& input = served_.inputs[i];
    const PreparedImages prepared = with_context("input " + in_quotes(input.port.name), [&] {
      return prepare_images(inputs_[i].files, input.image.value_or(ImageInput{}),
                            served_.image_config.preprocess, max_image_pixels);
    });
    tensors.push_back(prepared.tensor);
    response.parameters.emplace("preprocessing", prepared.description);
    for (const ImageMapping& mapping : prepared.mappings) add_mapping(mapping, images++, response);
  }
  return tensors;
}

}  // namespace convserve
