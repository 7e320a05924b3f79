#include "engine/bound_request.h"

#include <algorithm>

#include "base/text.h"

namespace convserve {
namespace {

void check_images(const ServedTensor& input, const WireTensor& sent, bool has_tiles) {
  const Shape own = input.port.shape.value_or(Shape{});
  if (!input.image)
    reject("encoded images need an input with 4 or 5 axes, but it is {}", format_shape(own));
  const Shape& shape = sent.shape;
  if (shape.empty() || shape.size() > 2 || shape[0] < 1 || element_count(shape) != shape[0]) {
    reject("encoded images have the shape [N] or [N,1], but {} came", format_shape(shape));
  }
  if (!has_tiles && own[0] != kDynamic && own[0] != shape[0]) {
    reject("it takes {} images at a time, but {} came", own[0], shape[0]);
  }
  if (shape[0] > kMostImages) {
    fail(Code::ResourceExhausted, "{} images are past the limit of {}", shape[0], kMostImages);
  }
}

}  // namespace

BoundRequest::BoundRequest(const ModelInterface& served, const Request& request, size_t max_rank)
    : served_(served), request_(request) {
  for (const WireTensor& sent : request.inputs) {
    if (sent.shape.size() <= max_rank) continue;
    fail(Code::ResourceExhausted, "input {}: {} axes are past the limit of {} (--max-tensor-rank)",
         in_quotes(sent.name), sent.shape.size(), max_rank);
  }
  bind_inputs(request);
  if (level() < 0) reject("the level cannot be {}", level());
  if ((level() > 0 || region()) && !has_images_)
    reject("a level or a region needs an encoded image, not a tensor");
  bind_outputs(request);
  if (objects_ && region()) reject("objects cannot be found in a region");
  if (block() && (!has_images_ || region() || objects_ || outputs_.size() != 1))
    reject("blocks need an image file and one image-shaped output, and take no region");
  if ((region() || block()) && served.image_config.tiles)
    reject("a model with `tiles` runs on the whole image, and not on a region or in blocks");
}

bool BoundRequest::runs_on_tiles() const {
  const std::optional<Tiling>& tiles = served_.image_config.tiles;
  if (!tiles || has_images_) return tiles.has_value();
  const ChannelAxis channels = served_.inputs[0].image.value_or(ImageInput{}).channel_axis();
  return spatial_sizes(inputs_[0].prepared.type.shape, channels) != tiles->size;
}

void BoundRequest::bind_output(const OutputRequest& output) {
  bool is_repeated = objects_.has_value();
  if (served_.detector && output.name == kObjectsOutput) {
    objects_.emplace(*served_.detector, output, outputs_.size());
  } else {
    OutputForm form(served_, output, has_images_);
    if (request_.block && request_.block->is_partial) form.leave_unchanged();
    is_repeated = std::ranges::contains(outputs_, form.index(), &OutputForm::index);
    outputs_.push_back(form);
  }
  if (is_repeated) reject("output {} is asked for twice", in_quotes(output.name));
}

void BoundRequest::bind_outputs(const Request& request) {
  for (const OutputRequest& output : request.outputs) bind_output(output);
  if (!request.outputs.empty()) return;
  OutputRequest output = request.every_output;
  if (served_.detector && served_.detector->is_default && has_images_ && !output.classification &&
      !output.argmax.value_or(false) && output.encoding.value_or("geojson") == "geojson") {
    output.name = kObjectsOutput;
    bind_output(output);
    return;
  }
  for (const ServedTensor& served : served_.outputs) {
    output.name = served.port.name;
    bind_output(output);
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
    check_images(input, sent, served_.image_config.tiles.has_value());
    if (sent.stream) return {.streamed_file = sent.stream};
    if (!region() && !block()) return {.files = sent.strings()};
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

}  // namespace convserve
