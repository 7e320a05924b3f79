#pragma once

#include <memory>

#include "imaging/codec.h"

namespace convserve {

class NoDataMask;

// The file that a tensor's pixels came from.
struct Provenance {
  ImageMetadata metadata;
  // From the tensor's positions to the file's.
  ImageMapping mapping;
  // Null unless the file has a no-data value, and it is tracked.
  std::shared_ptr<NoDataMask> no_data;
  // As the file was decoded.
  DType samples = DType::UInt8;
};

// As encode_image(), with the source's metadata. In a TIFF, pixels without data are marked. A
// picture that will be marked comes without zeros of its own.
void encode_result(ImageFormat format, const Provenance& source,
                   const std::function<Tensor()>& next_rows, const FileWriter& write);

}  // namespace convserve
