#pragma once

#include <memory>

#include "imaging/decoder.h"
#include "imaging/image_file.h"

namespace convserve {

// A BMP. GDAL reads it, unless its pixels are bit fields, whose masks GDAL does not follow.
std::unique_ptr<Decoder> open_bitmap(const ImageFile& file, const DecodeOptions& options);

}  // namespace convserve
