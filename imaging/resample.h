#pragma once

#include <vector>

#include "graph/tensor.h"
#include "imaging/image_config.h"

namespace convserve {

// Resizes an image, a few rows at a time, and keeps some of its columns. It follows Pillow, whose
// results models are trained on: libvips' own resize gives other pixels.
class Resampler {
 public:
  // The pixels that one pixel is made from, which are neighbours, and their weights.
  struct Taps {
    int64_t first = 0;
    std::vector<float> weights;
  };

  // It allocates nothing yet.
  Resampler(ImageSize from, ImageSize to, ResizeFilter filter, Interval columns);

  // The original's rows that some of the result's are made from.
  Interval rows_read(Interval rows) const;
  // `pixels` is [rows, width, channels], and holds those from `first_row` on.
  Tensor apply(const Tensor& pixels, int64_t first_row, Interval rows);

  // These are for any that many of the result's rows. The second is what apply() holds.
  int64_t most_rows_read(int64_t rows) const;
  int64_t working_bytes(int64_t rows, int64_t pixel_bytes) const;
  // The width of the image after one of its axes has been resized.
  static int64_t width_between(ImageSize from, ImageSize to, int64_t columns);

 private:
  ImageSize from_;
  ImageSize to_;
  ResizeFilter filter_;
  Interval columns_;
  bool changes_nothing_;
  std::vector<Taps> across_;
};

}  // namespace convserve
