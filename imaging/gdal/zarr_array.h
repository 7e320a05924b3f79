#pragma once

#include "imaging/gdal/module.h"

namespace convserve::gdal {

std::unique_ptr<ChunkedArray> open_zarr_array(const ImageFile::Opener& open_file);

}  // namespace convserve::gdal
