#pragma once

#include "imaging/decoder.h"
#include "io/byte_buffer.h"

namespace convserve {

// What libvips' loader does not tell of a JPEG 2000 file, which is a bare codestream or one in
// JP2's boxes.
struct Jpeg2000Header {
  static Jpeg2000Header read(ByteBuffer& file);

  ImageSize tile;
  // Of the last channel.
  Alpha alpha = Alpha::None;
  // JP2's boxes name the colour space.
  bool has_boxes = false;
  bool has_subsampled_chroma = false;
  // The codec's own, which decoding undoes.
  bool has_colour_transform = false;
};

}  // namespace convserve
