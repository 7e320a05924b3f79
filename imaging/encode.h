#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "graph/tensor.h"
#include "imaging/metadata.h"
#include "imaging/samples.h"

namespace convserve {

enum class Encoding : uint8_t { Png, Jpeg, Tiff, Nifti, NiftiGzip, Zarr, Zarr2 };

inline bool is_zarr(Encoding encoding) {
  return encoding == Encoding::Zarr || encoding == Encoding::Zarr2;
}
// The others hold a model's own values, and not a picture's levels.
inline bool is_picture(Encoding encoding) { return encoding <= Encoding::Tiff; }

class SpillFolder;

// Where a block lies in a result that several workers write.
struct BlockPlace {
  ImageSize whole;
  int64_t top = 0;
  int64_t left = 0;
  int64_t chunk_side = 512;
};

// zlib's level.
constexpr int kPngCompression = 3;

Encoding parse_encoding(std::string_view name);

struct ImageFormat {
  Encoding encoding = Encoding::Png;
  int quality = 95;
  // [height, width, channels], of uint8 or uint16, or except for PNG and JPEG of float32.
  TensorType pixels;
  // The planes of a stack, each of which has those pixels. PNG and JPEG hold one.
  int64_t pages = 1;
  // Zero for a picture.
  int64_t classes = 0;
  // True of a mask, and of one channel that a model gave as integers. No value may become another.
  bool may_hold_classes = false;
  // For a mask: adds a colour table.
  bool has_palette = false;
  // For TIFF: adds pages of half the size until one tile holds the image.
  bool is_pyramid = false;
  // For these very pixels. Each encoding keeps what it has a place for.
  ImageMetadata metadata;
  // Names no_data_value() in the file, even if no pixel holds it.
  bool declares_no_data = false;
  // For a TIFF's first page.
  std::string description;
  // For Zarr.
  std::optional<BlockPlace> block;
  // For NIfTI, whose channels must wait for one another.
  const SpillFolder* spill_folder = nullptr;

  bool is_mask() const { return classes > 0; }
  // What stands for a pixel without data: NaN, 0 in a picture, and a mask's largest value.
  double no_data_value() const {
    if (pixels.dtype == DType::Float32) return std::nan("");
    return is_mask() ? highest_level(pixels.dtype) : 0;
  }
  // Whether no pixel with data can hold that value.
  bool has_spare_no_data_value() const {
    return is_mask() ? no_data_value() >= static_cast<double>(classes)
                     : pixels.dtype == DType::Float32;
  }
  // Of all pages, before compression.
  int64_t bytes() const { return checked_multiply(pages, pixels.bytes()); }
};

// Refuses pixels that the encoding cannot hold.
void require_encodable(const ImageFormat& format);

// Takes a file's bytes. Later ones may replace earlier ones, as a TIFF's header is finished last.
using FileWriter = std::function<void(int64_t offset, std::string_view bytes)>;

// Calls `next_rows` until it has given every row of every page. Both functions may be called on
// other threads.
void encode_image(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                  const FileWriter& write);

// For example "libvips 8.18.2".
std::string codec_version();

}  // namespace convserve
