#pragma once

#include <functional>
#include <string>
#include <vips/vips8>

#include "imaging/file_cursor.h"
#include "imaging/metadata.h"

// What the decoder and the encoder share of libvips.
namespace convserve {

void start_libvips();

// libvips keeps one error log for all threads, with the cause on its first line.
std::string take_library_error();

// The colour profile, EXIF data and resolution of an image as it is stored.
ImageMetadata metadata_of(const vips::VImage& image);
// The same three, on an image that is upright.
vips::VImage with_metadata(const vips::VImage& image, const ImageMetadata& metadata);

// An image whose rows are asked for as libvips reads it, which it must do from the top down.
class RowFeed : public HeldFailure {
 public:
  // Each call gives the next rows, on its first axis, with each pixel's bands side by side.
  explicit RowFeed(std::function<Tensor()> next_rows) : next_rows_(std::move(next_rows)) {}

  // This must outlive the image.
  vips::VImage image(ImageSize size, int64_t bands, VipsBandFormat format,
                     VipsInterpretation space);

 private:
  void fill(VipsRegion& region);

  std::function<Tensor()> next_rows_;
  Tensor block_;
  Interval rows_;
};

}  // namespace convserve
