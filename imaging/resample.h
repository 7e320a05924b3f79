#pragma once

#include <vector>

#include "graph/tensor.h"
#include "imaging/image_config.h"

namespace convserve {

// Resizes an image, a few rows at a time, and keeps some of its columns. It follows Pillow, whose
// results models are trained on: libvips' own resize gives other pixels.
class Resampler {
 public:
  struct Tap {
    int64_t index;
    float weight;
  };
  using Taps = std::vector<std::vector<Tap>>;

  Resampler(ImageSize from, ImageSize to, ResizeFilter filter, Interval columns);

  // The original's rows that some of the result's are made from.
  Interval rows_read(Interval rows) const;
  // `pixels` is [rows, width, channels], and holds those from `first_row` on.
  Tensor apply(const Tensor& pixels, int64_t first_row, Interval rows) const;

 private:
  ImageSize from_;
  ImageSize to_;
  ResizeFilter filter_;
  bool changes_nothing_;
  Taps across_;
};

}  // namespace convserve
