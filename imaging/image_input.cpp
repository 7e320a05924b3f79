#include "imaging/image_input.h"

#include <algorithm>

namespace convserve {
namespace {

bool is_image_shaped(const Port& output, const ImageInput& input) {
  const Shape shape = output.shape.value_or(Shape{});
  if (shape.size() == 3) return ImageSize{shape[1], shape[2]} == input.size;
  return shape.size() == 4 && shape[2] != 1 && shape[input.channels_last ? 1 : 3] != 1;
}

// A volume may be shorter on any axis than it has channels, so fixed sizes say little.
ImageInput as_volume(const Port& input, const Shape& shape, std::optional<bool> channels_last) {
  const Shape between = spatial_sizes(shape, ChannelAxis::Last);
  const bool last = channels_last.value_or(shape[4] != kDynamic &&
                                           (std::ranges::max(between) == kDynamic ||
                                            (shape[4] <= 4 && std::ranges::min(between) >= 16)));
  const Shape sizes = last ? between : spatial_sizes(shape, ChannelAxis::First);
  return {.dtype = input.dtype,
          .channels_last = last,
          .channels = shape[last ? 4 : 1],
          .size = {sizes[1], sizes[2]},
          .is_volume = true,
          .depth = sizes[0]};
}

}  // namespace

std::optional<ImageInput> ImageInput::of(const Port& input, const std::vector<Port>& outputs,
                                         std::optional<bool> channels_last) {
  if (input.shape && input.shape->size() == 5) return as_volume(input, *input.shape, channels_last);
  if (!input.shape || input.shape->size() != 4) return std::nullopt;
  const Shape& shape = *input.shape;
  // The channels are whichever end is fixed, or else the smaller.
  const bool last = channels_last.value_or(
      shape[3] != kDynamic && (shape[1] == kDynamic || (shape[3] < shape[1] && shape[1] > 4)));
  ImageInput result{.dtype = input.dtype,
                    .channels_last = last,
                    .channels = shape[last ? 3 : 1],
                    .size = {shape[last ? 1 : 2], shape[last ? 2 : 3]}};
  result.may_resize_to_fit = std::ranges::none_of(
      outputs, [&](const Port& output) { return is_image_shaped(output, result); });
  return result;
}

bool ImageInput::takes(ImageSize image) const {
  return (size.height == kDynamic || size.height == image.height) &&
         (size.width == kDynamic || size.width == image.width);
}

}  // namespace convserve
