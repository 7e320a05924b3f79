#pragma once

#include "imaging/encode.h"

namespace convserve::gdal {

// As encode_image().
void write_tiff(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                const FileWriter& write);

}  // namespace convserve::gdal
