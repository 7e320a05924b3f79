#include "graph/geometry/image_axes.h"

namespace convserve {

Shape spatial_sizes(const Shape& shape, ChannelAxis channels) {
  return {shape.begin() + (channels == ChannelAxis::First ? 2 : 1),
          shape.end() - (channels == ChannelAxis::Last ? 1 : 0)};
}

int64_t channel_count(const Shape& shape, ChannelAxis channels) {
  if (channels == ChannelAxis::None) return 1;
  return channels == ChannelAxis::First ? shape[1] : shape.back();
}

}  // namespace convserve
