#pragma once

#include "imaging/codec.h"

namespace convserve {

// As encode_image(). libvips cannot write GeoTIFF's tags, so this calls libtiff itself.
void write_tiff(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                const FileWriter& write);

}  // namespace convserve
