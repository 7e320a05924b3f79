#pragma once

#include "imaging/encode.h"

namespace convserve {

// As encode_image(). The store is packed in a zip file, so that it can travel as any other result.
// A block holds only its own chunks, and the first block also the documents of the whole.
void write_zarr(const ImageFormat& format, const std::function<Tensor()>& next_rows,
                const FileWriter& write);

}  // namespace convserve
