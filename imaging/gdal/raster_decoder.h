#pragma once

#include "imaging/gdal/module.h"

namespace convserve::gdal {

// `page` is null unless the file is a TIFF.
std::unique_ptr<Decoder> open_raster(const ImageFile& file, const char* driver,
                                     const TiffPage* page, const DecodeOptions& options);

}  // namespace convserve::gdal
