#pragma once

#include "imaging/encode.h"

namespace convserve {

// As encode_image().
void write_nifti(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                 const FileWriter& write);

}  // namespace convserve
