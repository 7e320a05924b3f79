#pragma once

#include <cstdint>
#include <string>

namespace convserve {

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const ImageSize&) const = default;
};

// Takes a position on one grid of pixels, such as a model's input, to another, such as the
// image: x * scale_x + offset_x.
struct ImageMapping {
  double scale_x = 1;
  double scale_y = 1;
  double offset_x = 0;
  double offset_y = 0;
  // For a volume's slices.
  double scale_z = 1;
  double offset_z = 0;

  // This one, and then `outer`.
  ImageMapping then(const ImageMapping& outer) const {
    return {scale_x * outer.scale_x,
            scale_y * outer.scale_y,
            (offset_x * outer.scale_x) + outer.offset_x,
            (offset_y * outer.scale_y) + outer.offset_y,
            scale_z * outer.scale_z,
            (offset_z * outer.scale_z) + outer.offset_z};
  }
  bool operator==(const ImageMapping&) const = default;
};

ImageSize rounded_up(ImageSize size, int64_t multiple);

// Width first, as in "640x480".
std::string format_size(ImageSize size);

}  // namespace convserve
