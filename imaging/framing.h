#pragma once

#include <string>

#include "imaging/image_config.h"
#include "imaging/image_input.h"

namespace convserve {

// The image is resized to `scaled`, and its corner put at (top, left) of a canvas, which it may
// overhang or leave partly bare.
struct Framing {
  ImageSize scaled;
  ImageSize canvas;
  int64_t top = 0;
  int64_t left = 0;

  // Refuses an image that the config does not bring to a size that the model takes.
  static Framing of(ImageSize size, const ImageInput& input, const Preprocess& config);

  // The part of the resized image that some of the canvas's rows show.
  Interval rows(Interval shown) const {
    return Interval{shown.begin - top, shown.end - top}.clipped(scaled.height);
  }
  Interval columns() const { return Interval{-left, canvas.width - left}.clipped(scaled.width); }
  ImageMapping mapping(ImageSize size) const;
};

}  // namespace convserve
