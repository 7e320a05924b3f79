#pragma once

#include <functional>
#include <string>
#include <vips/vips8>

#include "imaging/decoder.h"
#include "imaging/file_cursor.h"

// What the decoder and the encoder share of libvips.
namespace convserve {

// libvips caches all that one call asks for.
constexpr int64_t kRowsPerCall = 16;

// A vips::VError has no text after this. libvips keeps one error log for all threads, so its words
// could be about another client's file.
void start_libvips();

// [rows, columns] of uint8: how much ink each pixel has. The letters are `size` pixels to the em.
Tensor render_text(const std::string& words, int64_t size, int64_t margin);

// Samples that are not uint8 or uint16 are for the caller to cast to float32.
PixelFormat pixel_format_of(const vips::VImage& image);
// With no target, it only decodes those rows and columns.
void copy_crop(const vips::VImage& image, const Box& crop, std::byte* target);

// The colour profile, EXIF data and resolution of an image as it is stored.
ImageMetadata metadata_of(const vips::VImage& image);
// The same three, on an image that is upright.
vips::VImage with_metadata(const vips::VImage& image, const ImageMetadata& metadata);

// An image whose rows are asked for as libvips reads it, which it must do from the top down.
class RowFeed : public HeldFailure {
 public:
  // Each call gives the next rows, on its first axis, with each pixel's channels side by side.
  explicit RowFeed(std::function<Tensor()> next_rows) : next_rows_(std::move(next_rows)) {}

  // This must outlive the image.
  vips::VImage image(ImageSize size, int64_t channels, VipsBandFormat format,
                     VipsInterpretation space);

 private:
  void fill(VipsRegion& region);

  std::function<Tensor()> next_rows_;
  Tensor block_;
  Interval rows_;
};

}  // namespace convserve
