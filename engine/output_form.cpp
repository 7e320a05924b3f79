#include "engine/output_form.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "engine/classification.h"
#include "imaging/image_sized.h"

namespace convserve {
namespace {

constexpr int kDefaultQuality = 95;

void check_parameters(const OutputRequest& request) {
  const bool argmax = request.argmax.value_or(false);
  if (request.classification) {
    if (*request.classification < 1) {
      reject("classification must be positive, not {}", *request.classification);
    }
    if (argmax || request.threshold || request.encoding) {
      reject("classification cannot be combined with argmax, threshold or encoding");
    }
  }
  if (argmax && request.threshold) reject("argmax and threshold cannot be combined");
  if (const int64_t bits = request.bit_depth.value_or(8); bits != 8 && bits != 16)
    reject("bit_depth must be 8 or 16, not {}", bits);
  if ((request.bit_depth || request.pyramid || request.palette) && !request.encoding)
    reject("bit_depth, pyramid and palette need an encoded image");
  if ((request.bit_depth || request.palette) && request.encoding &&
      !is_picture(parse_encoding(*request.encoding)))
    reject("{} holds the model's own values, so it takes no bit_depth or palette",
           *request.encoding);
  if (request.palette && (request.bit_depth || request.encoding == "jpeg"))
    reject("a palette is for a mask in png or tiff, whose classes decide its bit_depth");
  if (request.bit_depth == 16 && request.encoding == "jpeg")
    reject("JPEG holds 8 bits; use png or tiff");
  if (!std::isfinite(request.threshold.value_or(0))) reject("threshold must be finite");
  if (const int64_t quality = request.quality.value_or(kDefaultQuality);
      quality < 1 || quality > 100) {
    reject("quality must be from 1 to 100, not {}", quality);
  }
}

Tensor zeros(const TensorType& type) {
  return Tensor::from_bytes(type, std::string(type.bytes(), '\0'));
}

}  // namespace

OutputForm::OutputForm(const ModelInterface& served, OutputRequest request, bool has_images)
    : served_(served),
      request_(std::move(request)),
      index_(find_tensor(served.outputs, request_.name, "output")) {
  with_context("output " + in_quotes(name()), [&] {
    check_parameters(request_);
    if (request_.encoding) encoding_ = parse_encoding(*request_.encoding);
  });
  // A client that sends and asks for plain tensors gets what the metadata promises, as from Triton.
  if (has_images || encoding_ || request_.threshold || request_.argmax.value_or(false)) {
    config_ = output().postprocess;
  }
  config_.to_image_size = config_.to_image_size && has_images && !request_.classification;
}

void OutputForm::fit_to(Sources sources, bool is_series, const SpillFolder& spill_folder) {
  spill_folder_ = &spill_folder;
  is_series_ = is_series;
  if (!config_.to_image_size) return;
  if (sources.empty()) {
    reject("output {} has no known place on the image, so it cannot take to_image_size",
           in_quotes(name()));
  }
  for (const Provenance& source : sources) {
    image_sizes_.push_back(source.size);
    is_displaced_ = is_displaced_ || source.mapping != ImageMapping{};
    if (!encoding_ && source.size != sources[0].size) {
      reject(
          "output {}: one tensor cannot hold images of {} and {} pixels; ask for an encoding, or "
          "send them apart",
          in_quotes(name()), format_size(sources[0].size), format_size(source.size));
    }
  }
}

ChannelAxis OutputForm::channels_to_resize(size_t rank) const {
  return rank >= 4 ? output().channels : ChannelAxis::None;
}

TensorType OutputForm::resized(const TensorType& result, ImageSize size) const {
  return at_size(result, channels_to_resize(result.shape.size()), size);
}

bool OutputForm::must_resize(const TensorType& result) const {
  return is_displaced_ || std::ranges::any_of(image_sizes_, [&](ImageSize size) {
           return resized(result, size) != result;
         });
}

bool OutputForm::takes_argmax() const {
  if (request_.argmax || request_.threshold || request_.classification) {
    return request_.argmax.value_or(false);
  }
  return config_.argmax;
}

std::optional<double> OutputForm::threshold() const {
  if (request_.argmax || request_.threshold || request_.classification) return request_.threshold;
  return config_.threshold;
}

bool OutputForm::mixes_channels() const {
  return takes_argmax() || config_.activation == Activation::Softmax;
}

ChannelAxis OutputForm::channels(size_t rank) const {
  return rank >= 4 ? output().channels : ChannelAxis::First;
}

ChannelAxis OutputForm::channels_in_file(size_t rank) const {
  return rank < 4 || takes_argmax() ? ChannelAxis::None : output().channels;
}

std::optional<size_t> OutputForm::row_axis(size_t rank) const {
  if (rank >= 4) return output().channels == ChannelAxis::First ? 2 : 1;
  if (rank < 3 || (encoding_ && mixes_channels())) return std::nullopt;
  return encoding_ ? 1 : 2;
}

std::optional<ClassMask> OutputForm::leave_argmax_to_graph() {
  const Port& port = output().port;
  const Shape shape = port.shape.value_or(Shape{});
  if (goes_to_image_size()) return {};
  if (!takes_argmax() || threshold() || port.dtype != DType::Float32 || shape.size() < 4) return {};
  const int64_t axis = output().channels == ChannelAxis::Last ? std::ssize(shape) - 1 : 1;
  const int64_t classes = shape[axis];
  // With 256, a mask has bytes but no value for a NaN, and only the host can refuse one.
  if (classes < 2 || classes == UINT8_MAX + 1 || classes > UINT16_MAX) return {};
  graph_mask_ = {axis, classes};
  if (config_.activation == Activation::Sigmoid) graph_mask_->scores = ClassMask::Scores::Sigmoid;
  if (config_.activation == Activation::Softmax) graph_mask_->scores = ClassMask::Scores::Softmax;
  return graph_mask_;
}

Tensor OutputForm::transform(const Tensor& part, size_t rank) const {
  if (graph_mask_) {
    Shape shape = part.shape();
    shape.erase(shape.begin() + graph_mask_->channel_axis);
    return part.reshaped(shape);
  }
  Tensor result = activate(part, config_.activation, channels(rank));
  if (takes_argmax()) result = argmax_mask(result, channels(rank));
  if (const std::optional<double> level = threshold()) {
    result = threshold_mask(result, static_cast<float>(*level));
  }
  return result;
}

// Found by transforming no samples at all.
TensorType OutputForm::transformed(const TensorType& result) const {
  const size_t rank = result.shape.size();
  if (rank == 0) return transform(zeros(result), rank).type();
  TensorType type = result;
  type.shape[0] = 0;
  type = transform(Tensor(type), rank).type();
  type.shape[0] = result.shape[0];
  return type;
}

PictureLevels OutputForm::levels_for(const TensorType& result, const Provenance& source) const {
  const ChannelAxis place = channels_in_file(result.shape.size());
  return {transformed(result).dtype,
          element_count(spatial_sizes(result.shape, place)) * (is_series_ ? result.shape[0] : 1),
          channel_count(result.shape, place),
          config_,
          {.assumed = output().assumed_range,
           .encoding = encoding_.value_or(Encoding::Png),
           .bit_depth = request_.bit_depth,
           .file_samples = source.samples}};
}

ImageFormat OutputForm::image_format(const TensorType& result, const Provenance& source) const {
  const size_t rank = result.shape.size();
  const TensorType image = transformed(result);
  const ChannelAxis place = channels_in_file(rank);
  const Shape sizes = rank >= 3 ? spatial_sizes(image.shape, place) : Shape{};
  if (sizes.size() != 2 && sizes.size() != 3) {
    reject("{} is not a batch of images or of volumes, so it cannot be encoded",
           format_shape(image.shape));
  }
  ImageFormat format{
      .encoding = encoding_.value_or(Encoding::Png),
      .quality = static_cast<int>(request_.quality.value_or(kDefaultQuality)),
      .pixels = {image.dtype,
                 {sizes[sizes.size() - 2], sizes.back(), channel_count(image.shape, place)}},
      .pages = (sizes.size() == 3 ? sizes[0] : 1) * (is_series_ ? result.shape[0] : 1),
      .may_hold_classes = is_mask(),
      .has_palette = request_.palette,
      .is_pyramid = request_.pyramid};
  if (is_mask()) {
    if (request_.bit_depth) reject("a mask's classes decide its bit_depth");
    if (encoding_ == Encoding::Jpeg) reject("JPEG would change a mask's values; use png or tiff");
    format.classes = takes_argmax() ? channel_count(result.shape, channels(rank)) : 2;
    if (graph_mask_) format.classes = graph_mask_->classes;
  } else if (!takes_levels()) {
    format.pixels.dtype = DType::Float32;
  } else {
    const PictureLevels levels = levels_for(result, source);
    format.pixels.dtype = levels.dtype();
    format.pixels.shape[2] = levels.channels();
    format.may_hold_classes = !is_floating(image.dtype) && levels.channels() == 1;
    // Wider integers than a picture's are a model's own argmax, and their holes are a mask's.
    const bool has_holes_to_mark = source.holes == Holes::Declared &&
                                   image.dtype != levels.dtype() && !request_.bit_depth &&
                                   encoding_ != Encoding::Jpeg;
    if (format.may_hold_classes && (request_.palette || has_holes_to_mark))
      format.classes = highest_level(levels.dtype()) + 1;
  }
  if (request_.palette && !format.is_mask())
    reject("a palette is for a mask; ask for argmax or a threshold");
  return format;
}

void OutputForm::check(const TensorType& result, bool is_streamed) const {
  if (image_sizes_.empty()) check_at_final_size(result, is_streamed);
  for (const ImageSize size : image_sizes_) {
    if (result.shape.empty() || result.shape[0] != std::ssize(image_sizes_)) {
      reject("to_image_size needs a result for each image, but it is {}",
             format_shape(result.shape));
    }
    check_at_final_size(resized(result, size), is_streamed);
  }
}

void OutputForm::check_at_final_size(const TensorType& result, bool is_streamed) const {
  const Shape& shape = result.shape;
  if (request_.classification) require_classes(output(), shape, has_batch_axis());
  if (takes_argmax() && shape.size() < 4) {
    reject("argmax needs an image with a channel axis, but the output is {}", format_shape(shape));
  }
  const TensorType sent = transformed(result);
  if (!encoding_) {
    if (!is_streamed && !request_.classification) require_one_message(sent.bytes());
    return;
  }
  require_encodable(image_format(result));
  if (is_streamed && !makes_one_file(result)) {
    reject("the result is a batch of {} images, which one file cannot hold; ask for a tensor",
           shape[0]);
  }
}

}  // namespace convserve
