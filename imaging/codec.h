#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "graph/tensor.h"
#include "imaging/image_config.h"

namespace convserve {

enum class ColourModel : uint8_t { Grey, Rgb, Cmyk, Multiband };

// An upright image with its file's bands, alpha included, and its file's values.
struct Raster {
  // [height, width, bands], of uint8, uint16 or float32.
  Tensor pixels;
  ColourModel colour = ColourModel::Multiband;
  // The value of white: 255 for 8 bits, 1 for floating point.
  double white = 255;

  ImageSize size() const { return {pixels.shape()[0], pixels.shape()[1]}; }
  int64_t bands() const { return pixels.shape()[2]; }
};

// Reads JPEG, PNG, WebP or TIFF. A larger image than `max_pixels` is refused from its header; past
// four bands, each further four count as another pixel.
Raster decode_image(std::string_view file, int64_t max_pixels);

enum class Encoding : uint8_t { Png, Jpeg, Tiff };
Encoding parse_encoding(std::string_view name);

// `pixels` is [height, width, bands] of uint8 or uint16, or for TIFF also of float32.
std::string encode_image(const Tensor& pixels, Encoding encoding, int quality);

// For example "libvips 8.18.2".
std::string codec_version();

}  // namespace convserve
