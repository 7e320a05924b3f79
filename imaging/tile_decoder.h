#pragma once

#include <memory>

#include "imaging/tiff_file.h"

namespace convserve {

// For the strips and tiles that libtiff, and so GDAL, cannot read or would get wrong: JPEG 2000,
// and JPEG that holds YCbCr though the TIFF says RGB. Each is decoded as a photograph of its own.
// Null for any other directory.
std::unique_ptr<Decoder> open_foreign_tiles(const std::shared_ptr<TiffFile>& file,
                                            const TiffDirectory& directory);

}  // namespace convserve
