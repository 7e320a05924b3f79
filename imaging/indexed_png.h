#pragma once

#include "imaging/encode.h"

namespace convserve {

// As encode_image(), for a mask with a palette. libvips would choose its own indices.
void write_indexed_png(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                       const FileWriter& write);

}  // namespace convserve
