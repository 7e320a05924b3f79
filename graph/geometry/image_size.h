#pragma once

#include <cstdint>
#include <string>

namespace convserve {

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const ImageSize&) const = default;
};

// Width first, as in "640x480".
std::string format_size(ImageSize size);

}  // namespace convserve
