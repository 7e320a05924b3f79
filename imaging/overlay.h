#pragma once

#include "imaging/encode.h"
#include "imaging/image_reader.h"

namespace convserve {

// What is drawn on a picture.
struct Overlay {
  struct Box {
    // Left, top, right and bottom.
    std::array<double, 4> corners;
    // Its class, which decides its colour.
    int64_t index;
    std::string caption;
  };

  // Best first.
  std::vector<Box> boxes;
  // A file of class numbers, or null. Class 0 is left as it is, and the others get a legend.
  std::shared_ptr<ByteBuffer> mask;
  // From the mask's pixels to the picture's.
  ImageMapping mask_mapping;
  // One for each class, or none.
  std::vector<std::string> mask_labels;
};

// Writes the upright picture as 8-bit RGB with the overlay on it, a few rows at a time. `format`
// gives the encoding and the quality.
void draw_overlay(std::shared_ptr<ByteBuffer> picture, const DecodeOptions& options,
                  const Overlay& overlay, ImageFormat format, const FileWriter& write);

}  // namespace convserve
