#include "imaging/framing.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace convserve {
namespace {

// Halves go to the even side, as in Python, so that crops land where torchvision's do.
int64_t round_to_even(double value) { return std::llrint(value); }

Framing resized(ImageSize size, const ImageInput& input, const Preprocess& config) {
  ImageSize target = config.resize.value_or(size);
  if (config.resize_shorter_side) {
    const int64_t shorter = std::min(size.height, size.width);
    target = {*config.resize_shorter_side * size.height / shorter,
              *config.resize_shorter_side * size.width / shorter};
  } else if (!config.resize && !config.center_crop && input.may_resize_to_fit) {
    if (input.size.height != kDynamic) target.height = input.size.height;
    if (input.size.width != kDynamic) target.width = input.size.width;
  }
  if (!config.letterbox) return {.scaled = target, .canvas = target};

  const auto real = [](int64_t length) { return static_cast<double>(length); };
  const double scale =
      std::min(real(target.height) / real(size.height), real(target.width) / real(size.width));
  const ImageSize scaled{std::max<int64_t>(round_to_even(real(size.height) * scale), 1),
                         std::max<int64_t>(round_to_even(real(size.width) * scale), 1)};
  return {scaled, target, (target.height - scaled.height) / 2, (target.width - scaled.width) / 2};
}

}  // namespace

Framing Framing::of(ImageSize size, const ImageInput& input, const Preprocess& config) {
  Framing framing = resized(size, input, config);
  if (const std::optional<ImageSize>& crop = config.center_crop) {
    if (crop->height > framing.canvas.height || crop->width > framing.canvas.width) {
      reject("center_crop needs at least {} pixels, but the image is {}", format_size(*crop),
             format_size(framing.canvas));
    }
    framing.top -= round_to_even(static_cast<double>(framing.canvas.height - crop->height) / 2);
    framing.left -= round_to_even(static_cast<double>(framing.canvas.width - crop->width) / 2);
    framing.canvas = *crop;
  }
  if (!input.takes(framing.canvas)) {
    reject(
        "the model takes {} pixels, but the image is {}; set `any_size` or `resize`, or else "
        "`tiles`, in image.pbtxt",
        format_size(input.size), format_size(framing.canvas));
  }
  return framing;
}

ImageMapping Framing::mapping(ImageSize size) const {
  const double across = static_cast<double>(size.width) / static_cast<double>(scaled.width);
  const double down = static_cast<double>(size.height) / static_cast<double>(scaled.height);
  return {across, down, static_cast<double>(-left) * across, static_cast<double>(-top) * down};
}

}  // namespace convserve
