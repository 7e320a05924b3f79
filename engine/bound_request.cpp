#include "engine/bound_request.h"

#include <algorithm>

#include "base/text.h"

namespace convserve {
namespace {

constexpr int64_t kMostImages = 1 << 16;

void check_images(const ServedTensor& input, const WireTensor& sent) {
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
}

}  // namespace

BoundRequest::BoundRequest(const ModelInterface& served, const Request& request, size_t max_rank)
    : served_(served), level_(request.level), region_(request.region) {
  for (const WireTensor& sent : request.inputs) {
    if (sent.shape.size() <= max_rank) continue;
    fail(Code::ResourceExhausted, "input {}: {} axes are past the limit of {} (--max-tensor-rank)",
         in_quotes(sent.name), sent.shape.size(), max_rank);
  }
  bind_inputs(request);
  if (level_ < 0) reject("the level cannot be {}", level_);
  if ((level_ > 0 || region_) && !has_images_)
    reject("a level or a region needs an encoded image, not a tensor");
  for (const OutputRequest& output : request.outputs) {
    const OutputForm form(served, output, has_images_);
    if (std::ranges::contains(outputs_, form.index(), &OutputForm::index)) {
      reject("output {} is asked for twice", in_quotes(output.name));
    }
    outputs_.push_back(form);
  }
  for (size_t i = 0; request.outputs.empty() && i < served.outputs.size(); ++i) {
    OutputRequest output = request.every_output;
    output.name = served.outputs[i].port.name;
    outputs_.emplace_back(served, output, has_images_);
  }
}

void BoundRequest::bind_inputs(const Request& request) {
  inputs_.resize(served_.inputs.size());
  std::vector<bool> is_sent(inputs_.size());
  for (const WireTensor& sent : request.inputs) {
    const bool needs_no_name = request.transfer && sent.name.empty() && inputs_.size() == 1;
    const size_t i = needs_no_name ? 0 : find_tensor(served_.inputs, sent.name, "input");
    with_context("input " + in_quotes(served_.inputs[i].port.name), [&] {
      if (is_sent[i]) reject("it was sent twice");
      inputs_[i] = bind_input(served_.inputs[i], sent);
      bind_batch(sent, &sent == request.inputs.data());
    });
    is_sent[i] = true;
    inputs_[i].prepared.sent_index = &sent - request.inputs.data();
    has_images_ = has_images_ || sent.datatype == kBytesDatatype;
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!is_sent[i]) reject("input {} is missing", in_quotes(served_.inputs[i].port.name));
  }
}

BoundRequest::SentInput BoundRequest::bind_input(const ServedTensor& input,
                                                 const WireTensor& sent) const {
  if (sent.datatype == kBytesDatatype) {
    check_images(input, sent);
    if (sent.stream) return {.streamed_file = sent.stream};
    if (!region_) return {.files = sent.strings()};
    // Only part of it is decoded, once the model has said which.
    if (sent.shape[0] != 1) reject("a region needs one image, but {} came", sent.shape[0]);
    return {.streamed_file = bytes_of(sent.strings()[0])};
  }
  if (sent.datatype != datatype_of(input.port.dtype)) {
    reject("expected {}{}, but {} came", datatype_of(input.port.dtype),
           input.image ? " or encoded images as BYTES" : "", in_quotes(sent.datatype));
  }
  if (!matches(sent.shape, input.shape)) {
    reject("expected the shape {}, but {} came", format_shape(input.shape.value_or(Shape{})),
           format_shape(sent.shape));
  }
  PreparedInput prepared{.type = {input.port.dtype, input.to_graph(sent.shape)},
                         .stream = sent.stream,
                         .order = sent.order};
  if (!sent.stream) {
    prepared.value = sent.tensor().reshaped(prepared.type.shape);
  } else if (input.reshape) {
    // Only row-major bytes stay the same under a config's reshape.
    if (sent.order && sent.order != row_major_order(sent.shape.size())) {
      reject("config.pbtxt reshapes it, so it must be stored in row-major order");
    }
    prepared.order = row_major_order(prepared.type.shape.size());
  }
  return {.prepared = prepared};
}

void BoundRequest::bind_batch(const WireTensor& sent, bool is_first) {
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

std::vector<PreparedInput> BoundRequest::prepare_inputs(int64_t max_image_pixels,
                                                        const SpillFolder& spill_folder,
                                                        Response& response) const {
  std::vector<PreparedInput> result;
  size_t count = 0;
  for (const SentInput& sent : inputs_) {
    const ServedTensor& input = served_.inputs[result.size()];
    PreparedInput& prepared = result.emplace_back(sent.prepared);
    if (prepared.value || prepared.stream) continue;
    const ImageInput form = input.image.value_or(ImageInput{});
    const Preprocess& config = served_.image_config.preprocess;
    const ReadOptions options{
        .limit = {max_image_pixels, sent.streamed_file != nullptr},
        .level = level_,
        .keeps_holes = std::ranges::any_of(outputs_, &OutputForm::encodes),
        .keeps_opacity = std::ranges::any_of(outputs_, &OutputForm::may_hold_alpha),
        .keeps_crs = std::ranges::any_of(outputs_, &OutputForm::holds_crs),
        .spill_folder = spill_folder};
    const PreparedImages images = with_context("input " + in_quotes(input.port.name), [&] {
      if (!sent.streamed_file) return prepare_images(sent.files, form, config, options);
      prepared.image = std::make_shared<ImageRows>(sent.streamed_file, form, config, options);
      return PreparedImages{{}, {prepared.image->provenance()}, prepared.image->description()};
    });
    prepared.sources = images.sources;
    prepared.type = prepared.image ? prepared.image->type(1) : images.tensor.type();
    if (!prepared.image) prepared.value = images.tensor;
    response.parameters.emplace("preprocessing", images.description);
    for (const Provenance& source : images.sources) add_mapping(source.mapping, count++, response);
  }
  return result;
}

void add_mapping(const ImageMapping& mapping, size_t image, Response& response) {
  if (mapping == ImageMapping{}) return;
  const std::string suffix = image == 0 ? "" : text(".{}", image);
  response.parameters["scale_x" + suffix] = mapping.scale_x;
  response.parameters["scale_y" + suffix] = mapping.scale_y;
  response.parameters["offset_x" + suffix] = mapping.offset_x;
  response.parameters["offset_y" + suffix] = mapping.offset_y;
}

}  // namespace convserve
