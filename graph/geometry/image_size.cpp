#include "graph/geometry/image_size.h"

#include "graph/shape.h"

namespace convserve {

ImageSize rounded_up(ImageSize size, int64_t multiple) {
  return {ceil_divide(size.height, multiple) * multiple,
          ceil_divide(size.width, multiple) * multiple};
}

std::string format_size(ImageSize size) {
  const auto side = [](int64_t length) {
    return length == kDynamic ? "any" : std::to_string(length);
  };
  return side(size.width) + "x" + side(size.height);
}

}  // namespace convserve
