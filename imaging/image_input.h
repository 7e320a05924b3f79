#pragma once

#include <optional>
#include <vector>

#include "graph/geometry/image_axes.h"
#include "graph/graph.h"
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

}  // namespace convserve
