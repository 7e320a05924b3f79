#pragma once

#include <optional>
#include <vector>

#include "graph/rewrites/any_size.h"
#include "imaging/image_config.h"

namespace convserve {

// A model's input, read as a batch of images. Sizes may be kDynamic.
struct ImageInput {
  DType dtype = DType::Float32;
  bool channels_last = false;
  int64_t channels = kDynamic;
  ImageSize size{kDynamic, kDynamic};
  // A model with an image-shaped output is never resized unasked: its result would not line up.
  bool may_resize_to_fit = false;

  // None unless the port has four axes. Without `channels_last`, its sizes tell the layout.
  static std::optional<ImageInput> of(const Port& input, const std::vector<Port>& outputs,
                                      std::optional<bool> channels_last = std::nullopt);
  bool takes(ImageSize image) const;
  ImageAxes axes(size_t input) const {
    return channels_last ? ImageAxes{input, 1, 2} : ImageAxes{input, 2, 3};
  }
};

// Takes a position in the model's input back to the upright image: x * scale_x + offset_x.
struct ImageMapping {
  double scale_x = 1;
  double scale_y = 1;
  double offset_x = 0;
  double offset_y = 0;

  // This one, and then `outer`.
  ImageMapping then(const ImageMapping& outer) const {
    return {scale_x * outer.scale_x, scale_y * outer.scale_y,
            (offset_x * outer.scale_x) + outer.offset_x,
            (offset_y * outer.scale_y) + outer.offset_y};
  }
  bool operator==(const ImageMapping&) const = default;
};

}  // namespace convserve
