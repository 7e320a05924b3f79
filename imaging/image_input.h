#pragma once

#include <optional>
#include <vector>

#include "graph/geometry/image_axes.h"
#include "graph/graph.h"
#include "imaging/image_config.h"

namespace convserve {

// A model's input, read as a batch of images or of volumes. Sizes may be kDynamic.
struct ImageInput {
  DType dtype = DType::Float32;
  bool channels_last = false;
  int64_t channels = kDynamic;
  ImageSize size{kDynamic, kDynamic};
  // A model with an image-shaped output is never resized unasked: its result would not line up.
  bool may_resize_to_fit = false;
  bool is_volume = false;
  int64_t depth = kDynamic;

  // None unless the port has four or five axes. Without `channels_last`, its sizes tell the layout.
  static std::optional<ImageInput> of(const Port& input, const std::vector<Port>& outputs,
                                      std::optional<bool> channels_last = std::nullopt);
  bool takes(ImageSize image) const;
  ImageAxes axes(size_t input) const {
    const size_t row = first_spatial_axis() + (is_volume ? 1 : 0);
    return {input, row, row + 1};
  }
  size_t first_spatial_axis() const { return channels_last ? 1 : 2; }
  ChannelAxis channel_axis() const {
    return channels_last ? ChannelAxis::Last : ChannelAxis::First;
  }
};

}  // namespace convserve
