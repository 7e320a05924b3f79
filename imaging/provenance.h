#pragma once

#include <memory>

#include "imaging/decoder.h"
#include "imaging/encode.h"

namespace convserve {

class Coverage;

// The file that a tensor's pixels came from.
struct Provenance {
  ImageMetadata metadata;
  // From the tensor's positions to the file's.
  ImageMapping mapping;
  // Of the upright image.
  ImageSize size;
  // Null unless the file has holes or alpha, and some result will show them.
  std::shared_ptr<Coverage> coverage;
  Holes holes = Holes::None;
  // As the file was decoded.
  DType samples = DType::UInt8;
  // As the model was given it.
  int64_t channels = 0;
  // The model saw the axes of a volume in the order x, y, z.
  bool has_reversed_axes = false;
  std::optional<BlockPlace> block;
};

// As encode_image(), with the source's axes, metadata, holes and transparency. A picture may gain
// an alpha channel for them.
void encode_result(ImageFormat format, const Provenance& source, const SpillFolder& spill_folder,
                   const std::function<Tensor()>& next_rows, const FileWriter& write);

}  // namespace convserve
