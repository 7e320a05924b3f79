#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "graph/tensor.h"
#include "imaging/image_config.h"
#include "imaging/metadata.h"
#include "runtime/byte_store.h"
#include "runtime/spill_folder.h"

namespace convserve {

enum class ColourModel : uint8_t { Grey, Rgb, Cmyk, Multiband };

// Rows of an upright image, with its file's bands, alpha included, and its file's values.
struct Raster {
  // [rows, width, bands], of uint8, uint16 or float32.
  Tensor pixels;
  ColourModel colour = ColourModel::Multiband;
  // The value of white: 255 for 8 bits, 1 for floating point.
  double white = 255;

  int64_t bands() const { return pixels.shape()[2]; }
};

// A bound on the pixels that are in memory at once. Past four bands, each further four count as
// another pixel.
struct PixelLimit {
  int64_t most = 0;
  // The caller holds only a few rows, so the bound is only on what the file makes the decoder hold.
  bool is_streamed = false;

  void require(ImageSize size, int64_t bands, std::string_view reason = {}) const;
};

struct ReadOptions {
  PixelLimit limit;
  // Of a pyramid, whose largest is 0.
  int64_t level = 0;
  // Whether some result will mark the pixels without data.
  bool tracks_no_data = false;
  // The model takes the file's bands, not its colours.
  bool keeps_bands = false;
  SpillFolder spill_folder;
};

bool is_tiff(ByteStore& file);

// Reads JPEG, PNG, WebP or TIFF from the top down. It waits for bytes that have not arrived.
class ImageReader {
 public:
  // Reads only the header, and refuses from it an image that passes the limit.
  static std::unique_ptr<ImageReader> open(std::shared_ptr<ByteStore> file,
                                           const ReadOptions& options);
  virtual ~ImageReader() = default;

  virtual ImageSize size() const = 0;
  virtual const ImageMetadata& metadata() const = 0;
  // What a person should know of how it is read, such as its level.
  virtual std::vector<std::string> remarks() const = 0;
  // Before any row is read: makes these rows and columns the image. The metadata stays the whole's.
  virtual void restrict_to(const Box& window) = 0;
  // The next rows. Asking for none gives the image's format.
  virtual Raster read(int64_t rows) = 0;
};

enum class Encoding : uint8_t { Png, Jpeg, Tiff };

Encoding parse_encoding(std::string_view name);

struct ImageFormat {
  Encoding encoding = Encoding::Png;
  int quality = 95;
  // [height, width, bands], of uint8 or uint16, or for TIFF also of float32.
  TensorType pixels;
  // Of a volume, each of which has those pixels. Only TIFF holds several.
  int64_t pages = 1;
  // Zero for a picture.
  int64_t classes = 0;
  // For TIFF: adds pages of half the size until one tile holds the image.
  bool is_pyramid = false;
  // For these very pixels. Each encoding keeps what it has a place for.
  ImageMetadata metadata;
  SpillFolder spill_folder;

  bool is_mask() const { return classes > 0; }
  // What stands for a pixel without data: NaN, 0 in a picture, and a mask's largest value.
  double no_data_value() const;
  bool is_no_data_a_class() const {
    return is_mask() && no_data_value() < static_cast<double>(classes);
  }
  // Of all pages, before compression.
  int64_t bytes() const { return checked_multiply(pages, pixels.bytes()); }
  // The most that it puts in the spill folder.
  int64_t spill_bytes() const;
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
