#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "imaging/image_config.h"

struct tiff;

namespace convserve {

// Reads the one common TIFF layout that libvips does not: tiles, with a plane for each band.
class PlanarTiff {
 public:
  enum class Samples : uint8_t { Unsigned, Signed, Floating };

  // Null for any other layout, or if the header cannot be read.
  static std::unique_ptr<PlanarTiff> open(std::string_view file);

  // With each pixel's bands side by side.
  std::string read_pixels() const;

  ImageSize size;
  int bands = 0;
  int sample_bytes = 0;
  Samples samples = Samples::Unsigned;
  int orientation = 1;
  bool is_cmyk = false;

 private:
  std::shared_ptr<tiff> handle_;
};

}  // namespace convserve
